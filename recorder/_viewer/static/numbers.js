// Writing and reading numbers, and choosing an axis for them.
// The server sends NaN, inf, -inf and huge whole numbers as text, and what is missing as null.

const formats = new Map();

function written(value, digits, notation) {
  const key = `${digits} ${notation}`;
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en", { maximumSignificantDigits: digits, notation }));
  return formats.get(key).format(value || 0).replace("E", "e"); // no minus before a zero
}

const magnitude = (value) => Math.floor(Math.log10(Math.abs(value) || 1));
const notationFor = (value) => (magnitude(value) < -4 || magnitude(value) >= 15 ? "scientific" : "standard");

// Seven digits, which a float32 has, and at least three after the point.
const digitsFor = (value) => (magnitude(value) >= 15 ? 7 : Math.min(15, Math.max(7, magnitude(value) + 4)));

export function format(value) {
  if (typeof value !== "number") return value ?? "–";
  return written(value, digitsFor(value), notationFor(value));
}

export const counted = (count, noun) => `${format(count)} ${noun}${count === 1 ? "" : "s"}`;

// How far a number may lie from `shown` and still be written as that.
export const roundingOf = (shown) => (shown && Number.isFinite(shown) ? 0.5000001 * 10 ** (magnitude(shown) + 1 - digitsFor(shown)) : 0);

// The number in a box, which may be written as `format` does; NaN if it is none.
export function parse(text) {
  const bare = text.trim().replace("−", "-").replace(/^([-+]?)inf$/i, "$1Infinity");
  if (/^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(bare)) return Number(bare.replaceAll(",", ""));
  return /^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|Infinity)$/i.test(bare) ? Number(bare) : NaN;
}

// A value from the server as a number to draw, or null.
export const drawable = (value) => (value !== null && Number.isFinite(Number(value)) ? Number(value) : null);

// Labels for evenly spaced ticks, with as many digits as it takes to tell them apart.
export function tickLabels(ticks) {
  const largest = Math.max(...ticks.map(Math.abs));
  const gap = ticks.length > 1 ? ticks[1] - ticks[0] : largest / 1000;
  const digits = Math.min(16, Math.max(1, magnitude(largest) - magnitude(gap * 1.001) + 2));
  const isCompact = largest >= 1e4 && largest < 1e15 && digits <= 4;
  return ticks.map((tick) => written(tick, digits, isCompact ? "compact" : notationFor(largest)));
}

// An axis that holds all of `lists`. Charts get its values as fractions of its height, since
// their own arithmetic fails on ranges that are flat, tiny or huge.
export class Scale {
  constructor(lists, margin = 0.05) {
    let [low, high] = [Infinity, -Infinity];
    this.isWhole = true;
    for (const value of lists.flat().map(drawable)) {
      if (value === null) continue;
      [low, high] = [Math.min(low, value), Math.max(high, value)];
      this.isWhole &&= Number.isInteger(value);
    }
    if (low > high) [low, high] = [0, 0];
    this.middle = low / 2 + high / 2; // halves, which cannot overflow
    const half = high / 2 - low / 2;
    const isFlat = half <= Math.max(Math.abs(this.middle) * 1e-13, 1e-300);
    const flatReach = Math.max(Math.abs(this.middle) * 0.05, this.isWhole ? 1.2 : 1e-300);
    this.reach = isFlat ? flatReach : Math.min(half * (1 + 2 * margin), Number.MAX_VALUE);
  }

  fraction(value) {
    const number = drawable(value);
    return number === null ? null : 0.5 + (number / 2 - this.middle / 2) / this.reach;
  }

  // Round values: about `most` of them, and more if that would leave fewer than two.
  ticks(most) {
    const least = this.reach / (Math.max(most, 3) / 2);
    const gaps = [10, 5, 2, 1, 0.5, 0.2].map((n) => n * 10 ** magnitude(least));
    const finest = gaps.findLastIndex((gap) => gap >= least);
    const choices = gaps.slice(Math.max(finest, 0)).map((gap) => this.#multiples(this.isWhole ? Math.max(gap, 1) : gap));
    return choices.find((ticks) => ticks.length > 1) ?? choices.at(-1);
  }

  #multiples(gap) {
    const first = Math.ceil(this.middle / gap - this.reach / gap);
    const count = Math.floor(this.middle / gap + this.reach / gap) - first + 1;
    return Array.from({ length: count || 0 }, (_, index) => (first + index) * gap).filter(Number.isFinite);
  }
}
