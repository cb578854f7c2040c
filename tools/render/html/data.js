// What html_data.cc wrote.

export const data = JSON.parse(document.getElementById("data").textContent);

export function siteOf(thing) {
  return data.code.sites[thing.site];
}

/** Outermost first. Only the user's own have a `file`. */
export function framesOf(holder) {
  const frames = [];
  for (let link = holder.stack; link !== 0; link = data.code.links[link][0]) {
    frames.push(data.code.frames[data.code.links[link][1]]);
  }
  return frames.reverse();
}

/** Library frames that follow each other are one run. Any other frame is a run by itself. */
export function runsOf(frames) {
  const runs = [];
  for (const frame of frames) {
    if (frame.owner && runs.at(-1)?.[0].owner) runs.at(-1).push(frame);
    else runs.push([frame]);
  }
  return runs;
}
