import { type Flags, valueOf } from './flags.js';

export type GpuVendor = 'nvidia' | 'amd';

export interface Gpus {
  count: number;
  /** Slurm's name for the model, such as `a100`. */
  type?: string;
}

export const GPU_RESOURCES: Record<GpuVendor, string> = { nvidia: 'nvidia.com/gpu', amd: 'amd.com/gpu' };
const GPU_ENTRY = /^(?:gres[:/])?gpu(?=$|[:=])/;

/** Reads `[type:]count` or `type`. */
function gpusOf(text: string): Gpus {
  const parts = text.split(/[:=]/).filter((part) => part !== '' && part !== 'no_consume');
  const count = /^\d+$/.test(parts.at(-1) ?? '') ? Number(parts.pop()) : 1;
  return { count, type: parts[0] };
}

/** The GPUs in a list of generic resources, as `--gres` takes it and `sinfo` prints it: `gpu:a100:4(S:0,1),mps:100`. */
export function gpusInGres(list: string): Gpus[] {
  return list
    .replace(/\([^)]*\)/g, '')
    .split(',')
    .filter((entry) => GPU_ENTRY.test(entry))
    .map((entry) => gpusOf(entry.replace(GPU_ENTRY, '')));
}

/** The GPUs that options ask for, in whichever way. */
export function gpusInFlags(flags: Flags): Gpus | undefined {
  const values = (...names: string[]): string[] => names.flatMap((name) => valueOf(flags, name) ?? []);
  return [
    ...values('gres', 'tres-per-task').flatMap(gpusInGres),
    ...values('gpus', 'gpus-per-node', 'gpus-per-socket', 'gpus-per-task').flatMap((value) =>
      value.split(',').map(gpusOf),
    ),
    ...values('ntasks-per-gpu').map((): Gpus => ({ count: 1 })),
  ].find(({ count }) => count > 0);
}

/** A value for `--gres` with so many GPUs, which keeps the model and the other resources that `flags` ask for. */
export function gresFor(count: number, flags: Flags): string {
  const others =
    valueOf(flags, 'gres')
      ?.split(',')
      .filter((entry) => !GPU_ENTRY.test(entry) && entry !== 'none') ?? [];
  return [...others, ['gpu', gpusInFlags(flags)?.type, count].filter((part) => part !== undefined).join(':')].join(',');
}

/** Slurm does not say who made a GPU: the site does, or else the name of the model hints at it. */
export function vendorOf({ type = '' }: Gpus, configured: GpuVendor | undefined): GpuVendor {
  return configured ?? (/^(amd|mi\d|instinct|radeon)/i.test(type) ? 'amd' : 'nvidia');
}
