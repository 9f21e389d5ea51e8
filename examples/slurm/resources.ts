import { type Container, parseQuantity, type Pod, ProviderError } from 'podferry';
import { GPU_RESOURCES, type Gres, parseGres } from './gres.js';
import type { Settings } from './options.js';

/** Millionths, in whole numbers: 0.1 + 0.2 + 0.7 CPUs must not round up to two. */
const PRECISION = 1e6;
const BASIC_RESOURCES = ['cpu', 'memory', 'ephemeral-storage'];

type Sized = Pick<Container, 'resources'>;

function amountOf({ resources }: Sized, name: string): number | undefined {
  const amounts = [resources?.limits?.[name], resources?.requests?.[name]].map((text) =>
    text === undefined ? 0 : parseQuantity(String(text)),
  );
  const amount = amounts.find((each) => each > 0);
  return amount && Math.max(1, Math.round(amount * PRECISION));
}

/**
 * How much of a resource a pod needs, rounded up: limits, else requests. By Kubernetes' rule, that is the larger of
 * all containers and sidecars together, and of any init container with the sidecars that start before it.
 */
export function effectiveAmount({ spec }: Pod, name: string): number {
  let sidecars = 0;
  let largestInit = 0;
  for (const container of spec.initContainers ?? []) {
    const amount = amountOf(container, name) ?? 0;
    largestInit = Math.max(largestInit, sidecars + amount);
    if (container.restartPolicy === 'Always') sidecars += amount;
  }
  const together = spec.containers.reduce((sum, container) => sum + (amountOf(container, name) ?? 0), sidecars);
  const overhead = amountOf({ resources: { limits: spec.overhead } }, name) ?? 0;
  return Math.ceil((Math.max(amountOf(spec, name) ?? 0, together, largestInit) + overhead) / PRECISION);
}

/** The containers that name no amount of a resource, and so may use any. None, if the pod has a limit of its own. */
export function unsizedContainers({ spec }: Pod, name: string): Container[] {
  if (spec.resources?.limits?.[name] !== undefined) return [];
  const containers = [...(spec.initContainers ?? []), ...spec.containers];
  return containers.filter((container) => amountOf(container, name) === undefined);
}

function extendedResourcesOf(pod: Pod): string[] {
  const parts: Sized[] = [pod.spec, ...(pod.spec.initContainers ?? []), ...pod.spec.containers];
  const names = parts.flatMap(({ resources }) => Object.keys({ ...resources?.requests, ...resources?.limits }));
  return [...new Set(names)].filter((name) => !BASIC_RESOURCES.includes(name) && effectiveAmount(pod, name) > 0);
}

/** What the pod's GPUs and other extended resources are to Slurm. One that the site has not named rejects the pod. */
export function gresOf(pod: Pod, { resources }: Settings): Gres[] {
  const mapping = new Map([
    ...Object.values(GPU_RESOURCES).map((name) => [name, 'gpu'] as const),
    ...Object.entries(resources),
  ]);
  const counts = new Map<string, number>();
  for (const resource of extendedResourcesOf(pod)) {
    const gres = mapping.get(resource);
    if (gres === undefined) {
      const message =
        `Slurm cannot be asked for ${resource}, since this site's setting \`resources\` maps it to no GRES. ` +
        `The site knows ${[...mapping.keys()].join(', ')}`;
      throw new ProviderError('Rejected', message, { reason: 'UnsupportedResource' });
    }
    if (gres !== 'none') counts.set(gres, (counts.get(gres) ?? 0) + effectiveAmount(pod, resource));
  }
  return [...counts].map(([gres, count]) => ({ ...parseGres(gres), count }));
}
