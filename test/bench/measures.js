import { median } from './rounds.js';

const BARE_LOOP = 'a bare loop';
const JOB_EACH = 'a job for each pod';
const IN_PROCESS = 'in process';
const A_TENTH = 'a tenth as many';
const FIRST_TENTH = 'after the first tenth';

/**
 * In the table's order. `#` stands for the size. `limit` bounds the ratio from above, or without a baseline the value,
 * and `least` bounds the ratio from below.
 */
export const MEASURES = {
  start: { title: '# pods, first create to all Running', unit: 's', baseline: BARE_LOOP, limit: 1.5 },
  p50: { title: 'One pod to Running, p50 of #', unit: 'ms', baseline: BARE_LOOP, limit: 2 },
  p99: { title: 'One pod to Running, p99 of #', unit: 'ms', baseline: BARE_LOOP, limit: 2 },
  tokenlessStart: { title: 'Without tokens: # pods to Running', unit: 's', baseline: BARE_LOOP },
  tokenlessP50: { title: 'Without tokens: one pod, p50 of #', unit: 'ms', baseline: BARE_LOOP },
  linkStart: { title: 'Over the link: # pods to Running', unit: 's', baseline: IN_PROCESS, limit: 1.25 },
  linkP50: { title: 'Over the link: one pod, p50 of #', unit: 'ms', baseline: IN_PROCESS, limit: 1.25 },
  linkP99: { title: 'Over the link: one pod, p99 of #', unit: 'ms', baseline: IN_PROCESS, limit: 1.25 },
  delete: { title: 'Deleting # running pods', unit: 's', baseline: BARE_LOOP, limit: 1.5 },
  startRequests: { title: 'API requests to start a pod', unit: '', baseline: BARE_LOOP },
  deleteRequests: { title: 'API requests to delete a pod', unit: '', baseline: BARE_LOOP },
  events: { title: 'Event writes per pod', unit: '' },
  slurmOne: { title: 'One pod on Slurm to Succeeded, mean of #', unit: 'ms', baseline: 'sbatch', limit: 1.5 },
  slurmBurst: { title: '# pods on Slurm to Succeeded', unit: 's', baseline: 'sbatch', limit: 1.75 },
  poolChain: { title: '# pods in turn in a pool, where jobs queue for 5 s', unit: 's', baseline: JOB_EACH, limit: 0.2 },
  poolBurst: { title: '# pods at once in a pool of two such jobs', unit: 's', baseline: JOB_EACH, limit: 1 },
  poolWarm: { title: 'One pod in a warm pool, mean of #', unit: 'ms', baseline: 'sbatch', limit: 1 },
  networkSetUp: { title: "Cluster network: the runner's set-up", unit: 'ms', limit: 500 },
  networkSite: {
    title: 'Cluster network: between two pods at the site',
    unit: 'MB/s',
    baseline: 'loopback',
    least: 1 / 3,
  },
  networkLink: {
    title: 'Cluster network: from a real pod, through the link',
    unit: 'MB/s',
    baseline: 'port-forward',
    least: 0.5,
  },
  networkMemory: {
    title: 'Cluster network: memory with # busy connections',
    unit: 'MB',
    baseline: 'after the first quarter',
    limit: 1.1,
  },
  scaleTime: { title: '# pods: time per pod', unit: 'ms', baseline: A_TENTH, limit: 1.25 },
  scaleCpu: { title: '# pods: node CPU per pod', unit: 'ms', baseline: A_TENTH, limit: 1.25 },
  resident: { title: '# pods: peak resident memory', unit: 'MB', limit: 400 },
  idle: { title: '# pods: idle CPU', unit: '% of a core', limit: 2 },
  leaseGap: { title: '# pods: longest gap between lease renewals, due every 5 s', unit: 's', limit: 11 },
  recovery: { title: '# pods: from SIGKILL until a new pod runs', unit: 's' },
  rewritten: { title: '# pods: statuses rewritten after that restart', unit: '', limit: 0 },
  heapMB: { title: '# pods created and deleted: heap', unit: 'MB', baseline: FIRST_TENTH, limit: 1.1 },
  sockets: { title: '# pods created and deleted: sockets', unit: '', baseline: FIRST_TENTH, limit: 1 },
  timers: { title: '# pods created and deleted: timers', unit: '', baseline: FIRST_TENTH, limit: 1 },
};

/** The median of each round's own ratio, so that drift of the machine cancels. */
const ratioOf = (values, others) => others && median(values.map((value, round) => value / others[round]));

/** A figure's medians. */
export function summarize({ id, size, values, baselines, besides }) {
  const { title, limit, least } = MEASURES[id];
  const ratio = ratioOf(values, baselines);
  const beside = besides && { value: median(besides), ratio: ratioOf(values, besides) };
  const value = median(values);
  const isWithin = (amount) => amount <= (limit ?? Infinity) && amount >= (least ?? 0);
  const met = (limit ?? least) === undefined ? undefined : isWithin(ratio ?? value);
  return {
    title: title.replace('#', size.toLocaleString('en')),
    value,
    baseline: baselines && median(baselines),
    ratio,
    met,
    beside,
  };
}
