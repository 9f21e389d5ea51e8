import type { ResolvedContainer } from '../provider/index.js';

/**
 * A copy of the container with the pod's address wherever it asked for it. For providers with the `latePodIP` feature.
 */
export function withPodIP(container: ResolvedContainer, podIP: string): ResolvedContainer {
  const { podIPMarker, ...rest } = container;
  if (podIPMarker === undefined) return container;
  const fill = (text: string): string => text.split(podIPMarker).join(podIP);
  return {
    ...rest,
    command: container.command.map(fill),
    args: container.args.map(fill),
    env: Object.fromEntries(Object.entries(container.env).map(([name, value]) => [name, fill(value)])),
    mounts: container.mounts.map((mount) =>
      mount.subPath === undefined ? mount : { ...mount, subPath: fill(mount.subPath) },
    ),
  };
}
