// Figures as the text report writes them.

function rounded(value) {
  return value.toFixed(value < 99.95 ? 1 : 0).replace(/\.0$/, "");
}

export function count(number, one, many = `${one}s`) {
  const figure = Math.round(number).toLocaleString("en-US");
  return one ? `${figure} ${number === 1 ? one : many}` : figure;
}

export function bytes(size) {
  if (size < 1024) return count(size, "byte");
  let unit = 0;
  let value = size / 1024;
  for (; value >= 1023.5; value /= 1024) ++unit;
  return `${rounded(value)} ${"KMGTPE"[unit]}iB`;
}

export function quantity(value, inBytes) {
  return inBytes ? bytes(value) : count(value);
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${rounded(seconds * 1000)} ms`;
  if (seconds < 120) return `${rounded(seconds)} s`;
  if (seconds >= 3 * 86400) return `${rounded(seconds / 86400)} days`;
  return seconds < 7200 ? `${rounded(seconds / 60)} min` : `${rounded(seconds / 3600)} h`;
}

/** A time, finely enough to tell it from one that is `step` later. */
export function moment(seconds, step) {
  const decimals = Math.min(Math.max(Math.ceil(-Math.log10(step) - 1e-9), 0), 6);
  if (seconds === 0) return "0";
  if (seconds < 120 && step < 60) return `${seconds.toFixed(decimals)} s`;
  const parts = [];
  let left = Number(seconds.toFixed(decimals));
  for (const [unit, size] of Object.entries({ d: 86400, h: 3600, min: 60 })) {
    if (left >= size && step < size * 60) parts.push(`${Math.floor(left / size)} ${unit}`);
    left %= size;
  }
  if (step < 60 && left > 0) parts.push(`${left.toFixed(decimals)} s`);
  return parts.join(" ") || duration(seconds);
}

export function percent(part, whole) {
  const share = 100 * part / whole;
  if (part > 0 && share < 0.5) return "<1%";
  return `${part < whole ? Math.min(Math.round(share), 99) : Math.round(share)}%`;
}

export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
