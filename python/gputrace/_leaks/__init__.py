"""Finds what one test leaves behind, and tells a leak from what is meant to stay.

    hooks      when, in pytest's run of a test, each of the rest is asked
    census     which tensors, fds and threads exist: cheap, and taken around every test
    reach      which variable leads to an object          } only for a test that has
    origins    which code opened an fd, started a thread  } left something new
    judge      the rules
    wording    the message

The command's search for keepers ranks them by size, from outside. A test needs the keeper of one
given object, however small, and whether a fixture has it too. So that search is made in here.
"""
