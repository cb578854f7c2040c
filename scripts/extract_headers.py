"""Usage: extract_headers.py WHEEL FOLDER. Copies the wheel's include folder and its licence."""

import sys
import zipfile

wheel_path, folder = sys.argv[1:]
with zipfile.ZipFile(wheel_path) as wheel:
    for member in wheel.infolist():
        if ".dist-info/" in member.filename and member.filename.lower().endswith("/license.txt"):
            member.filename = "License.txt"
        else:
            member.filename = member.filename.partition("/include/")[2]
        if member.filename:
            wheel.extract(member, folder)
