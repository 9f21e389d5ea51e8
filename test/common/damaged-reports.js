import fc from 'fast-check';

const TIME = '2026-01-01T00:00:00Z';

const wholeReport = (names, state) => ({
  ...names,
  containers: [{ name: 'main', state, lastTermination: { exitCode: 1 }, restartCount: 1, ready: true, imageID: 'i' }],
  id: 'job 1',
  details: { partition: 'gpu' },
  host: 'n1',
  podIP: '10.0.0.1',
  waiting: { reason: 'Queued', message: 'm' },
  failure: null,
  done: null,
  events: [{ type: 'Normal', reason: 'Seen', message: 'm', sequence: 1 }],
});

const pathsIn = (value) =>
  typeof value === 'object' && value !== null
    ? Object.entries(value).flatMap(([key, inner]) => [[key], ...pathsIn(inner).map((path) => [key, ...path])])
    : [];

function replaced(root, [key, ...rest], value) {
  if (key === undefined) return value;
  return Object.assign(Array.isArray(root) ? [...root] : { ...root }, { [key]: replaced(root[key], rest, value) });
}

/** Reports of a pod with the container `main`, in which any one part, or the whole, is any value at all. */
export function damagedReports(names) {
  const states = [{ running: { startedAt: TIME } }, { terminated: { exitCode: 0, finishedAt: TIME } }, { waiting: {} }];
  const places = states
    .map((state) => wholeReport(names, state))
    .flatMap((report) => [[], ...pathsIn(report)].map((path) => ({ report, path })));
  const anything = fc.anything({
    withBigInt: true,
    withDate: true,
    withMap: true,
    withNullPrototype: true,
    maxDepth: 2,
  });
  return fc
    .tuple(fc.constantFrom(...places), anything)
    .map(([{ report, path }, value]) => replaced(report, path, value));
}
