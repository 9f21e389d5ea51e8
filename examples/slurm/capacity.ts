import { runSlurm } from './commands.js';
import { GPU_RESOURCES, type GpuVendor, type Gres, isGpu, parseGres, parseGresList, vendorOf } from './gres.js';
import type { Settings } from './options.js';
import { rowsOf } from './output.js';

const SINFO_ARGS = ['--noheader', '--Node', '--format=%N|%R|%c|%m|%G'];

interface SinfoNode {
  cpus: number;
  mebibytes: number;
  gres: Gres[];
  vendor?: GpuVendor;
}

type GresSettings = Pick<Settings, 'partitions' | 'gpuVendor' | 'resources'>;

/** The Kubernetes resources under which pods can ask for a GRES. */
function resourcesFor(gres: Gres, vendor: GpuVendor | undefined, { resources }: GresSettings): string[] {
  const mapped = Object.keys(resources).filter((resource) => {
    const { name, type = gres.type } = parseGres(resources[resource] ?? '');
    return name === gres.name && type === gres.type;
  });
  const usual = GPU_RESOURCES[vendorOf(gres, vendor)];
  const isUsual = isGpu(gres) && !Object.hasOwn(resources, usual);
  return isUsual ? [usual, ...mapped] : mapped;
}

/** Adds up the nodes, each once however many partitions it is in. */
export function parseSinfo(output: string, settings: GresSettings): Record<string, string> {
  const nodes = new Map<string, SinfoNode>();
  for (const [name = '', partition = '', cpus = '', memory = '', gres] of rowsOf(output, '|')) {
    if (gres === undefined) continue;
    const vendor = nodes.get(name)?.vendor ?? settings.partitions[partition]?.gpuVendor;
    nodes.set(name, { cpus: parseInt(cpus) || 0, mebibytes: parseInt(memory) || 0, gres: parseGresList(gres), vendor });
  }
  if (nodes.size === 0) throw new Error('sinfo shows no node');
  if (!output.endsWith('\n')) throw new Error('the answer of sinfo was cut short');

  const totals = new Map<string, number>();
  const add = (resource: string, amount: number): unknown => totals.set(resource, (totals.get(resource) ?? 0) + amount);
  for (const { cpus, mebibytes, gres, vendor } of nodes.values()) {
    add('cpu', cpus);
    add('memory', mebibytes);
    for (const each of gres) {
      for (const resource of resourcesFor(each, vendor ?? settings.gpuVendor, settings)) add(resource, each.count);
    }
  }
  const amounts = [...totals].map(([resource, amount]) => [resource, `${amount}${resource === 'memory' ? 'Mi' : ''}`]);
  return Object.fromEntries(amounts) as Record<string, string>;
}

/** The site's resources: those that the operator states, and for the rest what sinfo shows. */
export class Capacity {
  readonly #settings: Settings;
  #shown: Record<string, string> = {};

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** Some sites close sinfo to users, so its failure counts only where no capacity is stated. */
  async read(signal: AbortSignal): Promise<Record<string, string>> {
    const stated = this.#settings.capacity;
    const statesGpus = Object.values(GPU_RESOURCES).some((resource) => resource in stated);
    if (statesGpus && 'cpu' in stated && 'memory' in stated) return stated;
    try {
      this.#shown = parseSinfo(await runSlurm('sinfo', SINFO_ARGS, this.#settings, { signal }), this.#settings);
    } catch (error) {
      if (Object.keys(stated).length === 0) throw error;
    }
    return { ...this.#shown, ...stated };
  }
}
