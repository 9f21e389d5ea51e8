import { type Container, parseQuantity, type Pod } from 'podferry';

/** Millionths, in whole numbers: 0.1 + 0.2 + 0.7 CPUs must not round up to two. */
const PRECISION = 1e6;

function amountOf({ resources }: Pick<Container, 'resources'>, name: string): number | undefined {
  const amounts = [resources?.limits?.[name], resources?.requests?.[name]].map((text) =>
    text === undefined ? 0 : parseQuantity(String(text)),
  );
  const amount = amounts.find((each) => each > 0);
  return amount && Math.max(1, Math.round(amount * PRECISION));
}

/**
 * How much of a resource a pod needs, rounded up: limits, else requests. By Kubernetes' rule, that is the larger of all containers
 * and sidecars together, and of any init container with the sidecars that start before it.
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
