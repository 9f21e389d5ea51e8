import { MEASURES } from './measures.js';

const number = (value) => value.toLocaleString('en', { maximumSignificantDigits: 3 });
const amount = (value, unit) => `${number(value)}${unit.startsWith('%') ? '' : ' '}${unit}`.trim();
export const times = (ratio) => `${ratio < 10 ? ratio.toFixed(2) : number(ratio)}x`;

const markdown = (head, rows) =>
  [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

function target({ id, met }) {
  const { limit, least, unit, baseline } = MEASURES[id];
  const verdict = met ? 'met' : '**missed**';
  if (least !== undefined) return `${verdict}: ≥ ${times(least)}`;
  if (limit === undefined) return '';
  return `${verdict}: ≤ ${baseline ? `${limit}x` : amount(limit, unit)}`;
}

function targetRow(figure) {
  const { id, title, value, baseline, ratio, values } = figure;
  const { unit, baseline: against } = MEASURES[id];
  return [
    title,
    amount(value, unit),
    against ? `${amount(baseline, unit)}, ${against}` : '',
    against ? times(ratio) : '',
    values.length,
    target(figure),
  ];
}

export const targetTable = (figures) =>
  markdown(['Measure', 'Result', 'Baseline', 'Ratio', 'Rounds', 'Target'], figures.map(targetRow));

function peerRow({ id, title, subject, value, ratio, beside, values }) {
  const { unit, baseline } = MEASURES[id];
  const toBaseline = baseline ? `${times(ratio)} ${baseline}` : '';
  return [
    title,
    subject,
    amount(value, unit),
    toBaseline,
    beside ? amount(beside.value, unit) : '',
    beside ? times(beside.ratio) : '',
    values.length,
  ];
}

/** `beside` names the node that took part in the same rounds. */
export const peerTable = (figures, beside) =>
  markdown(
    ['Measure', 'Node', 'Result', 'Against the baseline', beside, `Against ${beside}`, 'Rounds'],
    figures.map(peerRow),
  );
