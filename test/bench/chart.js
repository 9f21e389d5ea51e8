import { MEASURES } from './measures.js';
import { OURS } from './results.js';
import { times } from './tables.js';

const WIDTH = 820;
const LEFT = 330;
const PLOT = 420;
/** Doublings from the chart's left edge to 1x. */
const BELOW_ONE = 3;
const LINE = 20;
const TOP = 50;
const COLORS = { ours: '#1f6feb', peer: '#9aa4af', target: '#cf222e', text: '#1f2328', grid: '#d8dee4' };

const escaped = (words) => words.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const text = (x, y, words, more = '') => `<text x="${x}" y="${y}" ${more}>${escaped(words)}</text>`;
const upright = (x, from, to, color, width = 1) =>
  `<path d="M${x} ${from}V${to}" stroke="${color}" stroke-width="${width}"/>`;

/** A bar for each time that has a baseline, on a logarithmic scale from 0.125x, with a peer's under podferry's. */
export function chart(all) {
  const figures = all.filter(({ id, ratio }) => ratio !== undefined && ['s', 'ms'].includes(MEASURES[id].unit));
  const doublings = Math.ceil(Math.log2(Math.max(2, ...figures.map(({ ratio }) => ratio)))) + BELOW_ONE;
  const xOf = (ratio) => Math.round(LEFT + (Math.max(0, Math.log2(ratio) + BELOW_ONE) / doublings) * PLOT);
  const bottom = TOP + figures.length * LINE;
  const ticks = Array.from({ length: doublings }, (_, step) => 2 ** (step + 1 - BELOW_ONE));
  const grid = ticks.map(
    (ratio) =>
      upright(xOf(ratio), TOP - 4, bottom, ratio === 1 ? COLORS.text : COLORS.grid) +
      text(xOf(ratio), TOP - 9, `${ratio}x`, 'text-anchor="middle"'),
  );
  const bars = figures.map(({ id, subject, title, size, ratio }, line) => {
    const [y, isOurs] = [TOP + line * LINE, subject === OURS];
    const limitX = isOurs && MEASURES[id].limit ? xOf(MEASURES[id].limit) : 0;
    const isOtherSize = figures.some((other) => other.id === id && other.subject === OURS && other.size !== size);
    const peer = isOtherSize ? `${subject} (${size} pods)` : subject;
    return (
      text(LEFT - 8, y + 13, isOurs ? title : peer, `text-anchor="end"${isOurs ? ' font-weight="bold"' : ''}`) +
      `<rect x="${LEFT}" y="${y + 2}" width="${xOf(ratio) - LEFT}" height="${LINE - 5}" ` +
      `fill="${isOurs ? COLORS.ours : COLORS.peer}"/>` +
      (limitX ? upright(limitX, y, y + LINE - 1, COLORS.target, 2) : '') +
      text(Math.max(xOf(ratio), limitX) + 6, y + 13, times(ratio))
    );
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 10}" ` +
      `font-family="sans-serif" font-size="12" fill="${COLORS.text}">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    text(
      WIDTH / 2,
      18,
      'Time as a multiple of the baseline (log scale; shorter is better). Blue: podferry. Red: its target.',
      'text-anchor="middle"',
    ),
    ...grid,
    ...bars,
    '</svg>\n',
  ].join('\n');
}
