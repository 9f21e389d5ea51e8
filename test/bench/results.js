import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { MEASURES, summarize } from './measures.js';

/** The subject of a run that names no node. */
export const OURS = 'podferry';

const machine = () =>
  `${availableParallelism()} cores of ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, ` +
  `Node ${process.versions.node}`;
const rounded = (_, value) => (typeof value === 'number' ? Number(value.toFixed(3)) : value);

/** Makes a row's figures self-contained. Those of a contestant that did not take part are dropped. */
export const labelled = (figures, subject) =>
  figures
    .filter(({ values }) => values)
    .map((figure) => ({ subject, ...figure, ...summarize(figure), machine: machine() }));

export const readResults = async (file) => (existsSync(file) ? JSON.parse(await readFile(file, 'utf8')) : []);

/** Replaces the file's figures of the same subject and measure, and keeps the rest. */
export async function mergeResults(file, figures) {
  const merged = new Map(
    [...(await readResults(file)), ...figures].map((figure) => [`${figure.subject}/${figure.id}`, figure]),
  );
  await writeFile(
    file,
    `[\n${inOrder([...merged.values()])
      .map((figure) => JSON.stringify(figure, rounded))
      .join(',\n')}\n]\n`,
  );
}

export function inOrder(figures) {
  const ids = Object.keys(MEASURES);
  return figures.toSorted((a, b) => ids.indexOf(a.id) - ids.indexOf(b.id));
}
