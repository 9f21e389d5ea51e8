import { messageOf } from '../../common/logger.js';
import type { PlannedImage } from '../../pod-dir/plan.js';
import { withPodIP } from '../../pod-spec/pod-ip.js';
import type { Container, ResolvedContainer } from '../../provider/index.js';
import { CannotCreate, type Launch, type RunningContainer } from '../process/launcher.js';
import type { PodOrders } from './inbox.js';
import type { PodContext } from './pod-context.js';
import { parseSignal } from './stop-signal.js';
import { isStorageTrouble, storageCause } from './storage-trouble.js';
import { waitAtMost } from './waiting.js';

/** A pod directory that does not answer within this time counts as away. */
const FOLDER_ANSWER_MS = 10_000;

/** A container as the latest orders have it. */
export function resolvedContainer({ resolved }: PodOrders, name: string): ResolvedContainer | undefined {
  const { initContainers, containers, ephemeralContainers = [] } = resolved;
  return [...initContainers, ...containers, ...ephemeralContainers].find((container) => container.name === name);
}

/** The image that the plan has for a container. After an edit it is the old one, until the new one is pulled. */
export const plannedImage = ({ plan: { launcher } }: PodOrders, name: string): PlannedImage | undefined =>
  launcher.kind === 'apptainer' ? launcher.images[name] : undefined;

/** Whether the executor has yet to pull the image that an edit of the pod has brought. */
export function awaitsImage(orders: PodOrders, name: string): boolean {
  if (orders.plan.launcher.kind !== 'apptainer') return false;
  const image = plannedImage(orders, name);
  if (!image) return orders.resolved.ephemeralContainers?.some((container) => container.name === name) ?? false;
  return image.reference !== undefined && image.reference !== resolvedContainer(orders, name)?.image;
}

function stopSignalOf(spec: Container, image: PlannedImage | undefined): number | undefined {
  const name = spec.lifecycle?.stopSignal ?? image?.stopSignal;
  if (!name) return undefined;
  const number = parseSignal(name);
  if (number === undefined) throw new Error(`the stop signal ${JSON.stringify(name)} is not a signal`);
  return number;
}

function waitForStorage(error: unknown): CannotCreate {
  const { reason, message } = storageCause(error);
  return new CannotCreate(reason, message, reason);
}

/** Puts together the next run of a container. Throws `CannotCreate` if that has to wait. */
function prepareLaunch(spec: Container, orders: PodOrders, { network, volumes }: PodContext): Launch {
  const resolved = resolvedContainer(orders, spec.name);
  if (!resolved) throw new Error('the resolved pod lacks this container');
  const addressed = withPodIP(resolved, network.address ?? '');
  const container = network.adapt?.(addressed) ?? addressed;
  const image = plannedImage(orders, spec.name);
  return {
    container,
    spec: { ...spec, image: container.image },
    image,
    stopSignal: stopSignalOf(spec, image),
    mounts: volumes.mountsFor(container, orders.resolved.volumes),
  };
}

/**
 * Starts the next run of a container. `CannotCreate` means that it may work later, and any other error that its command
 * cannot start. A disk that is full or away is never held against the container.
 */
export async function startContainer(
  spec: Container,
  orders: PodOrders,
  context: PodContext,
  signal: AbortSignal,
): Promise<RunningContainer | Error> {
  // Volumes are prepared by blocking calls, which on a disk that hangs would stop the other containers' output.
  const hasAnswered = await waitAtMost(FOLDER_ANSWER_MS, context.isFolderAway(), signal);
  if (!hasAnswered) return waitForStorage(new Error("the pod's directory does not answer"));
  try {
    return await context.launcher(prepareLaunch(spec, orders, context), signal);
  } catch (error) {
    if (error instanceof CannotCreate) return error;
    const isPassing = isStorageTrouble(error) || (await context.isFolderAway());
    return isPassing ? waitForStorage(error) : new Error(messageOf(error));
  }
}
