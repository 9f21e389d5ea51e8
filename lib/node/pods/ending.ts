import { refOf } from '../../pod-spec/pods.js';
import { pause } from '../../common/time.js';
import { hasStatus } from '../kube/api-error.js';
import { objectPath } from '../kube/objects.js';
import { hasCode } from '../../provider/index.js';
import type { PodState } from './pod-state.js';
import type { PodTools } from './pod-tools.js';
import { notSupported } from './provider-calls.js';

const UNASKED_REMOVAL_MS = 1000;

// The three steps that end a pod, in their order. Each notes in the state that it is done.

export async function stopPod(
  state: PodState,
  { calls }: PodTools,
  graceSeconds: number,
  signal: AbortSignal,
): Promise<void> {
  const { pod } = state;
  try {
    await calls.call(
      'stopPod',
      signal,
      pod,
      (ctx) => calls.provider.stopPod?.(refOf(pod), graceSeconds, ctx) ?? notSupported('stopPod'),
    );
    state.stop = { graceSeconds, at: Date.now() };
  } catch (error) {
    if (!hasCode(error, 'NotSupported') && !hasCode(error, 'NotFound')) throw error;
    state.cannotStop = true;
  }
}

export async function releasePod(state: PodState, tools: PodTools, signal: AbortSignal): Promise<void> {
  const { calls } = tools;
  const { pod } = state;
  await calls
    .call('deletePod', signal, pod, (ctx) => calls.provider.deletePod(refOf(pod), ctx))
    .catch((error: unknown) => {
      if (!hasCode(error, 'NotFound')) throw error;
    });
  state.released = true;
  tools.outdate(pod.metadata.uid);
}

/** `reread` finds out whether a refusal means that the pod is gone already. */
export async function removePod(
  state: PodState,
  { client }: PodTools,
  reread: () => Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  const { namespace, name, uid, deletionGracePeriodSeconds } = state.pod.metadata;
  // With no grace period left the pod is about to go unasked. It stays if that delete was cut short between the API server's two writes.
  if (deletionGracePeriodSeconds === 0) await pause(UNASKED_REMOVAL_MS, signal);
  const options = { gracePeriodSeconds: 0, preconditions: { uid } };
  try {
    if (!state.gone) await client.delete(objectPath('pods', namespace, name), options, { signal, priority: 'finish' });
  } catch (error) {
    if (hasStatus(error, 403, 404, 409)) await reread();
    if (!state.gone) throw error;
  }
  state.removed = true;
}
