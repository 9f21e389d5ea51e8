/** Slurm options by long name, without dashes. One that takes no value has `true`. */
export type Flags = Map<string, string | true>;

/** The options that pods may give to one Slurm command. */
export interface Vocabulary {
  withValue: string[];
  withoutValue: string[];
}

const names = (text: string): string[] => text.trim().split(/\s+/);
const pairs = (text: string): Map<string, string> =>
  new Map(names(text).map((pair) => pair.split('=') as [string, string]));

export const SBATCH: Vocabulary = {
  withValue: names(`
    account acctg-freq batch begin cluster-constraint comment constraint core-spec cores-per-socket cpu-freq
    cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution exclude extra extra-node-info gpu-bind
    gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint job-name kill-on-invalid-dep
    licenses mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodelist nodes ntasks ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket partition prefer priority profile qos reservation segment
    sockets-per-node switches thread-spec threads-per-core time time-min tmp tres-bind tres-per-task wait-all-nodes
    wckey
  `),
  withoutValue: names(`
    consolidate-segments contiguous exclusive hold nice no-kill no-requeue oom-kill-step overcommit oversubscribe
    propagate resv-ports spread-job spread-segments stepmgr use-min-nodes
  `),
};

export const SRUN: Vocabulary = {
  withValue: [...SBATCH.withValue, 'cpu-bind', 'mpi'],
  withoutValue: [...SBATCH.withoutValue, ...names('exact kill-on-bad-exit label overlap unbuffered')],
};

/** These would part a pod from its one job, so not even the operator may use them. */
export const RESERVED_FLAGS = names('array chdir clusters error export output requeue signal test-only wait wrap');

const UNKNOWN_TO_SRUN = names(`
  batch export-file get-user-env ignore-pbs kill-on-invalid-dep no-requeue parsable wait-all-nodes
`);

const SHORT = pairs(`
  A=account a=array B=extra-node-info b=begin C=constraint c=cpus-per-task D=chdir d=dependency e=error G=gpus H=hold
  J=job-name K=kill-on-bad-exit k=no-kill L=licenses l=label M=clusters m=distribution N=nodes n=ntasks O=overcommit
  o=output p=partition q=qos S=core-spec s=oversubscribe t=time u=unbuffered W=wait w=nodelist x=exclude
`);

const OTHER_SPELLINGS = pairs('tasks-per-node=ntasks-per-node cluster=clusters cpu_bind=cpu-bind mem_bind=mem-bind');
const SHORTEST_ABBREVIATION = 3;

const MEMORY_FLAGS = ['mem', 'mem-per-cpu', 'mem-per-gpu'];
const CPU_FLAGS = ['cpus-per-task', 'cpus-per-gpu'];
export const GPU_COUNT_FLAGS = ['gpus', 'gpus-per-node', 'gpus-per-socket', 'gpus-per-task'];

/** Options of which Slurm takes only one, so that a later source's choice replaces all of an earlier one's. */
const ALTERNATIVES = [MEMORY_FLAGS, CPU_FLAGS, ['gres', ...GPU_COUNT_FLAGS]];

export const SIZE_FLAGS = ALTERNATIVES.flat();

/** One option, as a user wrote it. */
interface WrittenOption {
  written: string;
  name: string;
  values: string[];
}

/** As Slurm does, this takes the beginning of a name where only one option has it. */
function fullName(name: string, known: string[]): string {
  const meant = OTHER_SPELLINGS.get(name) ?? name;
  if (known.includes(meant) || meant.length < SHORTEST_ABBREVIATION) return meant;
  const [only, ...others] = new Set(known.filter((each) => each.startsWith(meant)));
  return only !== undefined && others.length === 0 ? only : meant;
}

function readOption(word: string, known: string[]): WrittenOption {
  // mpiexec's spelling, which would otherwise read as -n with the value "p".
  if (word === '-np') return { written: word, name: 'ntasks', values: [] };
  const [, long, short = '', value] = /^(?:--([^=]*)|-(.))(?:=?(.+)|=)?$/s.exec(word) ?? [];
  const values = value === undefined ? [] : [value];
  if (long === undefined) return { written: `-${short}`, name: SHORT.get(short) ?? '', values };
  return { written: `--${long}`, name: fullName(long, known), values };
}

function whyReserved(name: string): string {
  return name === 'clusters' ? "the site's setting `cluster` chooses that" : 'the provider keeps it for itself';
}

/**
 * Reads `--name=value`, `--name value`, `-nvalue` and `-n value`. Words without a dash belong to the option before
 * them. `extra` are further long options to accept, or all for the operator's own.
 */
export function parseFlags(words: string[], vocabulary: Vocabulary, extra: string[] | 'all'): Flags {
  const extraNames = extra === 'all' ? [] : extra.map((option) => option.slice(2));
  const allowed = [...vocabulary.withValue, ...vocabulary.withoutValue, ...extraNames];
  const options: WrittenOption[] = [];
  for (const word of words) {
    const last = options.at(-1);
    if (word.startsWith('-')) options.push(readOption(word, [...allowed, ...RESERVED_FLAGS]));
    else if (last) last.values.push(word);
    else throw new Error(`"${word}" is not an option`);
  }

  const flags: Flags = new Map();
  for (const { written, name, values } of options) {
    if (RESERVED_FLAGS.includes(name)) throw new Error(`${written} is not allowed: ${whyReserved(name)}`);
    const isAllowed = extra === 'all' ? name !== '' : allowed.includes(name);
    if (!isAllowed) {
      throw new Error(`${written} is not allowed: check its spelling, or ask the site's operator to allow it`);
    }
    const value = values.join(' ');
    if (value === '' && vocabulary.withValue.includes(name)) throw new Error(`${written} needs a value`);
    flags.set(name, value || true);
  }
  return flags;
}

/** Leaves out the options whose value is missing, empty or 0. */
export function flagsFrom(values: Record<string, string | number | undefined>): Flags {
  return new Map(Object.entries(values).flatMap(([name, value]) => (value ? [[name, String(value)]] : [])));
}

/** Later layers win. */
export function mergeFlags(...layers: Flags[]): Flags {
  const merged: Flags = new Map();
  for (const layer of layers) {
    const replaced = ALTERNATIVES.filter((group) => group.some((name) => layer.has(name))).flat();
    for (const name of replaced) merged.delete(name);
    for (const [name, value] of layer) merged.set(name, value);
  }
  return merged;
}

export const without = (flags: Flags, unwanted: string[]): Flags =>
  new Map([...flags].filter(([name]) => !unwanted.includes(name)));

export const forSrun = (flags: Flags): Flags => without(flags, UNKNOWN_TO_SRUN);

/**
 * One argument for each option, so that no value can be read as an option. Those without a value come last, and then
 * `spare`, an argument that is not needed: an option that wanted a value after all takes that one.
 */
export function toArguments(flags: Flags, spare: string): string[] {
  const entries = [...flags].sort(([, a], [, b]) => Number(a === true) - Number(b === true));
  return [...entries.map(([name, value]) => (value === true ? `--${name}` : `--${name}=${value}`)), spare];
}

export function valueOf(flags: Flags, name: string): string | undefined {
  const value = flags.get(name);
  return value === true ? undefined : value;
}

/** The number that an option gives, or the lower end of its range. 0 if it is absent. */
export const countOf = (flags: Flags, name: string): number => parseInt(valueOf(flags, name) ?? '') || 0;

export function tasksPerNode(flags: Flags): number {
  const evenShare = Math.ceil(countOf(flags, 'ntasks') / (countOf(flags, 'nodes') || 1));
  return countOf(flags, 'ntasks-per-node') || evenShare || 1;
}
