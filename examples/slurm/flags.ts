/** Slurm options by long name, without dashes. One that takes no value has `true`. */
export type Flags = Map<string, string | true>;

/** The options that pods may give to one Slurm command. */
export interface Vocabulary {
  withValue: string[];
  withoutValue: string[];
}

const names = (text: string): string[] => text.trim().split(/\s+/);

export const SBATCH: Vocabulary = {
  withValue: names(`
    account begin comment constraint cores-per-socket cpus-per-gpu cpus-per-task deadline dependency distribution exclude
    gpu-bind gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint job-name licenses mem mem-bind mem-per-cpu mem-per-gpu mincpus
    nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket partition prefer qos reservation
    sockets-per-node switches threads-per-core time time-min tmp wckey
  `),
  withoutValue: names('contiguous exclusive hold nice no-requeue overcommit oversubscribe spread-job use-min-nodes'),
};

export const SRUN: Vocabulary = {
  withValue: [...SBATCH.withValue, 'cpu-bind', 'mpi'],
  withoutValue: [...SBATCH.withoutValue, ...names('exact kill-on-bad-exit label overlap unbuffered')],
};

/** These would break the link between a pod and its one job, so not even the operator may use them. */
export const RESERVED_FLAGS = [
  'array',
  'chdir',
  'clusters',
  'error',
  'export',
  'output',
  'requeue',
  'signal',
  'test-only',
  'wait',
  'wrap',
];

const SHORT = new Map(
  names(`
  A=account a=array b=begin C=constraint c=cpus-per-task D=chdir d=dependency e=error G=gpus H=hold J=job-name K=kill-on-bad-exit L=licenses
  l=label M=clusters m=distribution N=nodes n=ntasks O=overcommit o=output p=partition q=qos S=core-spec s=oversubscribe t=time u=unbuffered
  W=wait w=nodelist x=exclude
`).map((pair) => pair.split('=') as [string, string]),
);

/** Options of which Slurm takes only one, so that a later source's choice replaces all of an earlier one's. */
const ALTERNATIVES = [
  ['mem', 'mem-per-cpu', 'mem-per-gpu'],
  ['cpus-per-task', 'cpus-per-gpu'],
  ['gres', 'gpus', 'gpus-per-node', 'gpus-per-socket', 'gpus-per-task'],
];

function readOption(word: string): { written: string; name: string | undefined; values: string[] } {
  // mpiexec's spelling, which would otherwise read as -n with the value "p".
  if (word === '-np') return { written: word, name: 'ntasks', values: [] };
  const [, long, short = '', value] = /^(?:--([^=]*)|-(.))(?:=?(.+)|=)?$/s.exec(word) ?? [];
  const written = long === undefined ? `-${short}` : `--${long}`;
  return { written, name: long ?? SHORT.get(short), values: value === undefined ? [] : [value] };
}

/**
 * Reads `--name=value`, `--name value`, `-nvalue` and `-n value`. Words without a dash belong to the option before them.
 * `extra` are further long options to accept, or all for the operator's own. Abbreviations are unknown options.
 */
export function parseFlags(words: string[], vocabulary: Vocabulary, extra: string[] | 'all'): Flags {
  const options: ReturnType<typeof readOption>[] = [];
  for (const word of words) {
    const last = options.at(-1);
    if (word.startsWith('-')) options.push(readOption(word));
    else if (last) last.values.push(word);
    else throw new Error(`"${word}" is not an option`);
  }
  return new Map(
    options.map(({ written, name = '', values }) => {
      const isKnown = vocabulary.withValue.includes(name) || vocabulary.withoutValue.includes(name);
      if (RESERVED_FLAGS.includes(name)) throw new Error(`${written} is not allowed: the provider keeps it for itself`);
      if (!isKnown && (extra === 'all' ? name === '' : !extra.includes(`--${name}`))) {
        throw new Error(
          `${written} is not allowed: write a scheduling option in full, or ask the site's operator to allow this one`,
        );
      }
      const value = values.join(' ');
      if (value === '' && vocabulary.withValue.includes(name)) throw new Error(`${written} needs a value`);
      return [name, value || true];
    }),
  );
}

/** Later layers win. */
export function mergeFlags(...layers: Flags[]): Flags {
  const merged: Flags = new Map();
  for (const layer of layers) {
    for (const name of ALTERNATIVES.filter((group) => group.some((each) => layer.has(each))).flat())
      merged.delete(name);
    for (const [name, value] of layer) merged.set(name, value);
  }
  return merged;
}

/**
 * One argument for each option, so that no value can be read as an option. Those without a value come last, and then `spare`,
 * an argument that is not needed: an option that wanted a value after all takes that one, and none that matters.
 */
export function toArguments(flags: Flags, spare: string): string[] {
  const entries = [...flags].sort(([, a], [, b]) => Number(a === true) - Number(b === true));
  return [...entries.map(([name, value]) => (value === true ? `--${name}` : `--${name}=${value}`)), spare];
}

export function valueOf(flags: Flags, name: string): string | undefined {
  const value = flags.get(name);
  return value === true ? undefined : value;
}
