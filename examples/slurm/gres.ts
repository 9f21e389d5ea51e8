import { type Flags, GPU_COUNT_FLAGS, valueOf } from './flags.js';

export type GpuVendor = 'nvidia' | 'amd';

/** An amount of one of Slurm's generic resources. */
export interface Gres {
  name: string;
  /** Slurm's name for the model, such as `a100`. */
  type?: string;
  count: number;
}

export const GPU_RESOURCES: Record<GpuVendor, string> = { nvidia: 'nvidia.com/gpu', amd: 'amd.com/gpu' };
const COUNT = /^(\d+)([kmgtp]?)$/i;

/** Reads `name[:type][:count]`. */
export function parseGres(text: string): Gres {
  const [name = '', ...parts] = text
    .replace(/^gres[:/]/, '')
    .split(/[:=]/)
    .filter((part) => part !== '' && part !== 'no_consume');
  const [, digits, suffix = ''] = COUNT.exec(parts.at(-1) ?? '') ?? [];
  if (digits === undefined) return { name, type: parts[0], count: 1 };
  const unit = suffix === '' ? 1 : 1024 ** (1 + 'kmgtp'.indexOf(suffix.toLowerCase()));
  return { name, type: parts.length > 1 ? parts[0] : undefined, count: Number(digits) * unit };
}

/** Reads a list as `--gres` takes it and `sinfo` prints it: `gpu:a100:4(S:0,1),mps:100`. */
export function parseGresList(list = ''): Gres[] {
  return list
    .replace(/\([^)]*\)/g, '')
    .split(',')
    .filter((entry) => entry !== '' && entry !== 'none')
    .map(parseGres);
}

/** `[type:]count`, as the `--gpus` options take it. */
export const amountText = ({ type, count }: Gres): string => (type === undefined ? `${count}` : `${type}:${count}`);

export const gresText = (list: Gres[]): string => list.map((gres) => `${gres.name}:${amountText(gres)}`).join(',');

export const isGpu = ({ name }: Gres): boolean => name === 'gpu';

/** A part of a GPU, which Slurm refuses beside a whole one. */
export const isGpuShare = ({ name }: Gres): boolean => name === 'shard' || name === 'mps';

/** The GPUs that options ask for, in whichever way. */
export function gpusInFlags(flags: Flags): Gres | undefined {
  const listed = ['gres', 'tres-per-task'].flatMap((name) => parseGresList(valueOf(flags, name))).filter(isGpu);
  const counted = GPU_COUNT_FLAGS.flatMap((name) => valueOf(flags, name)?.split(',') ?? []);
  const implied = flags.has('ntasks-per-gpu') ? ['1'] : [];
  const all = [...listed, ...[...counted, ...implied].map((amount) => parseGres(`gpu:${amount}`))];
  return all.find(({ count }) => count > 0);
}

/** Slurm does not say who made a GPU: the site does, or else the name of the model hints at it. */
export function vendorOf({ type = '' }: Gres, configured: GpuVendor | undefined): GpuVendor {
  return configured ?? (/^(amd|mi\d|instinct|radeon)/i.test(type) ? 'amd' : 'nvidia');
}
