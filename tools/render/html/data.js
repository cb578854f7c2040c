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
