import { type Cause, type Pod, ProviderError } from 'podferry';
import type { Bind } from 'podferry/runner';
import { type Flags, parseFlags, SBATCH, SRUN } from './flags.js';
import type { Settings } from './options.js';
import { splitWords } from './words.js';

/** What a pod's annotations ask for. */
export interface Wishes {
  flags: Flags;
  /** Present if the main container is to run once per rank. */
  mpiFlags?: Flags;
  flavor?: string;
  /** The one that it names, or else the site's default. */
  pool?: string;
  /** Both or neither. */
  group?: string;
  groupSize?: number;
  imageRoot?: string;
  binds: Bind[];
  runtimeOptions: string[];
  /** Shell text for the compute node itself. */
  hostCommands: string[];
  /** Of the annotations that have no effect here. */
  warnings: Cause[];
}

const LARGEST_GROUP = 1000;
const PREFIX = 'slurm-job.vk.io/';
/** Those of interLink's earlier releases, which many examples still show. */
const OLDER_PREFIX = /^(slurm-job\.knoc\.io|job\.knoc\.io|job\.vk\.io)\//;

function ignoredWarning(key: string): Cause {
  const advice = OLDER_PREFIX.test(key) ? `: annotations for Slurm begin with ${PREFIX}` : '';
  return { reason: 'AnnotationIgnored', message: `The annotation ${key} has no effect here${advice}` };
}

function bindOf(source: string | undefined, destination: string | undefined, readOnly: boolean, text: string): Bind {
  if (source?.startsWith('/') && destination?.startsWith('/')) return { source, destination, readOnly };
  throw new Error(`"${text}" needs an absolute source and destination`);
}

/** `source[:destination[:ro|rw]]`. */
function parseBind(text: string): Bind {
  const [source, destination, mode = 'rw', ...rest] = text.split(':');
  if (!['ro', 'rw'].includes(mode) || rest.length > 0)
    throw new Error(`"${text}" may end in :ro or :rw, and in nothing else`);
  return bindOf(source, destination || source, mode === 'ro', text);
}

/** `type=bind,source=S,destination=D[,ro]`. */
function parseMount(text: string): Bind {
  const fields = text.split(',');
  const unknown = fields.find(
    (field) => !/^(type=bind$|(ro|readonly)$|(source|src|destination|dst|target)=)/.test(field),
  );
  if (unknown !== undefined) throw new Error(`"${unknown}" is not allowed in --mount`);
  const field = (name: RegExp): string | undefined => fields.findLast((each) => name.test(each))?.replace(name, '');
  return bindOf(
    field(/^(source|src)=/),
    field(/^(destination|dst|target)=/),
    field(/^(ro|readonly)$/) !== undefined,
    text,
  );
}

function parseBinds(text: string): Bind[] {
  const words = splitWords(text);
  const binds: Bind[] = [];
  for (let word = words.shift(); word !== undefined; word = words.shift()) {
    const [, option, attached] = /^(--bind(?==|$)|--mount(?==|$)|-B)=?(.*)$/s.exec(word) ?? [];
    if (option === undefined) throw new Error(`${word} is not allowed: only --bind, -B and --mount are`);
    const value = attached || words.shift();
    if (!value) throw new Error(`${option} needs a value`);
    binds.push(...(option === '--mount' ? [parseMount(value)] : value.split(',').map(parseBind)));
  }
  return binds;
}

function parseMpiFlags(text: string, extra: string[]): Flags | undefined {
  if (text === 'false') return undefined;
  const flags = parseFlags(text === 'true' ? [] : splitWords(text), SRUN, extra);
  if (flags.get('kill-on-bad-exit') === '0')
    throw new Error('--kill-on-bad-exit=0 is not allowed: a pod fails as soon as any of its ranks does');
  return flags;
}

function parseGroup(name: string, size: string | undefined): string {
  if (!/^[A-Za-z0-9][\w.-]{0,127}$/.test(name))
    throw new Error('expected a name of up to 128 letters, digits and . - _');
  if (size === undefined) throw new Error(`a group also needs ${PREFIX}group-size`);
  return name;
}

function parseGroupSize(text: string, group: string | undefined): number {
  if (group === undefined) throw new Error(`it needs ${PREFIX}group, the name of the group`);
  if (!/^[1-9]\d*$/.test(text) || Number(text) > LARGEST_GROUP) {
    throw new Error(`expected a number of pods from 1 to ${LARGEST_GROUP}`);
  }
  return Number(text);
}

/** Reads the `slurm-job.vk.io` annotations. One that cannot be honoured rejects the pod, by name. */
export function readAnnotations(pod: Pod, settings: Settings): Wishes {
  const annotations = pod.metadata.annotations ?? {};
  const unread = new Set(Object.keys(annotations).filter((key) => key.startsWith(PREFIX) || OLDER_PREFIX.test(key)));
  const read = <T>(name: string, parse: (text: string) => T): T | undefined => {
    const text = annotations[PREFIX + name];
    unread.delete(PREFIX + name);
    try {
      return text === undefined ? undefined : parse(text.trim());
    } catch (error) {
      throw new ProviderError('Rejected', `annotation ${PREFIX}${name}: ${(error as Error).message}`, {
        reason: 'InvalidAnnotation',
      });
    }
  };
  const ifEnabled = (text: string): string => {
    if (text === '' || settings.allowHostCommands) return text;
    throw new Error(
      "it amounts to a shell on the compute node, which this site's operator has not enabled (allowHostCommands)",
    );
  };
  const knownFlavor = (name: string): string | undefined => {
    if (name === '' || Object.hasOwn(settings.flavors, name)) return name || undefined;
    throw new Error(
      `there is no flavor "${name}"; this site has ${Object.keys(settings.flavors).join(', ') || 'none'}`,
    );
  };
  const knownPool = (name: string): string => {
    if (name === '' || name === 'none' || Object.hasOwn(settings.pools, name)) return name;
    throw new Error(`there is no pool "${name}"; this site has ${Object.keys(settings.pools).join(', ') || 'none'}`);
  };
  const pool = read('pool', knownPool) || settings.defaultPool;
  const group = read('group', (name) => parseGroup(name, annotations[`${PREFIX}group-size`]));
  return {
    pool: pool === 'none' ? undefined : pool,
    group,
    groupSize: read('group-size', (text) => parseGroupSize(text, group)),
    flags:
      read('flags', (text) => parseFlags(splitWords(text), SBATCH, settings.allowedFlags)) ?? new Map<string, string>(),
    mpiFlags: read('mpi-flags', (text) => parseMpiFlags(text, settings.allowedMpiFlags)),
    flavor: read('flavor', knownFlavor),
    imageRoot: read('image-root', String),
    binds: read('singularity-mounts', parseBinds) ?? [],
    runtimeOptions: read('singularity-options', (text) => splitWords(ifEnabled(text))) ?? [],
    hostCommands: ['pre-exec', 'singularity-commands'].flatMap((name) => read(name, ifEnabled) || []),
    warnings: [...unread].map(ignoredWarning),
  };
}
