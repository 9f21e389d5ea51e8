/** What an index or a configuration says that an image is for. */
export interface Platform {
  os?: string;
  architecture?: string;
  variant?: string;
}

const SPELLINGS = new Map([
  ['x86_64', 'amd64'],
  ['x86-64', 'amd64'],
  ['aarch64', 'arm64'],
  ['i386', '386'],
]);
const DEFAULT_VARIANTS = new Map([
  ['amd64', 1],
  ['arm64', 8],
  ['arm', 7],
]);
/** The 32-bit architecture that each 64-bit one can also run. */
const ALSO_RUNS = new Map([
  ['amd64', '386'],
  ['arm64', 'arm'],
]);
/** Ranks below every variant of the architecture itself. */
const OTHER_ARCHITECTURE = 100;

const NODE_SPELLINGS: Record<string, string> = { x64: 'amd64', ppc64: 'ppc64le' };
export const HOST_ARCHITECTURE = NODE_SPELLINGS[process.arch] ?? process.arch;

function normalised({ architecture = '', variant = '' }: Platform): { name: string; level: number } {
  const spelt = architecture.toLowerCase();
  const name = SPELLINGS.get(spelt) ?? spelt;
  const level = variant === '' ? (DEFAULT_VARIANTS.get(name) ?? 0) : Number(variant.replace(/^\D+/, ''));
  return { name, level };
}

/**
 * How well an image fits compute nodes of `architecture[/variant]`: lower is better, and undefined cannot run.
 * A CPU runs its own variant and the older ones, so with no variant only the baseline fits.
 */
export function rankOf(platform: Platform, wanted: string): number | undefined {
  const [architecture, variant] = wanted.split('/');
  const node = normalised({ architecture, variant });
  const image = normalised(platform);
  if ((platform.os || 'linux').toLowerCase() !== 'linux') return undefined;
  if (image.name === node.name) return image.level <= node.level ? node.level - image.level : undefined;
  return image.name === ALSO_RUNS.get(node.name) && image.level >= 0 ? OTHER_ARCHITECTURE - image.level : undefined;
}

export const describePlatform = ({ os, architecture, variant }: Platform): string =>
  [os || 'linux', architecture, variant].filter(Boolean).join('/');
