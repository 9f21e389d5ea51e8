import { MEASURES } from './measures.js';

const number = (value) => value.toLocaleString('en', { maximumSignificantDigits: 3 });
const amount = (value, unit) => `${number(value)}${unit.startsWith('%') ? '' : ' '}${unit}`.trim();
export const times = (ratio) => `${ratio < 10 ? ratio.toFixed(2) : number(ratio)}x`;

const markdown = (head, rows) => [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

function measured({ id, value, baseline, ratio, values }) {
  const { unit, baseline: against } = MEASURES[id];
  return [amount(value, unit), against ? `${amount(baseline, unit)}, ${against}` : '', against ? times(ratio) : '', values.length];
}

function target({ id, met }) {
  const { limit, unit, baseline } = MEASURES[id];
  if (limit === undefined) return '';
  return `${met ? 'met' : '**missed**'}: ≤ ${baseline ? `${limit}x` : amount(limit, unit)}`;
}

const MEASURED = ['Result', 'Baseline', 'Ratio', 'Rounds'];

export const targetTable = (figures) => markdown(['Measure', ...MEASURED, 'Target'], figures.map((each) => [each.title, ...measured(each), target(each)]));

export const peerTable = (figures) => markdown(['Measure', 'Node', ...MEASURED], figures.map((each) => [each.title, each.subject, ...measured(each)]));
