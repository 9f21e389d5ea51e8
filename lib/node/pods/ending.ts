import { pause } from '../../common/time.js';
import { refOf } from '../../pod-spec/pods.js';
import { type Context, hasCode } from '../../provider/index.js';
import { hasStatus } from '../kube/api-error.js';
import { objectPath } from '../kube/objects.js';
import { UNNAMED_BACKEND } from './backends.js';
import type { PodParts } from './handover.js';
import { notSupported } from './provider-calls.js';

const UNASKED_REMOVAL_MS = 1000;

// The three steps that end a pod, in their order. Each notes in the state that it is done.

export async function stopPod(parts: PodParts, graceSeconds: number, signal: AbortSignal): Promise<void> {
  const { state, tools, journal } = parts;
  const { calls } = tools;
  try {
    await calls.act('stopPod', signal, state, async (ctx) => {
      if (!calls.provider.stopPod) return notSupported('stopPod');
      return calls.provider.stopPod(refOf(state.pod), graceSeconds, ctx);
    });
    state.stop = { graceSeconds, at: Date.now() };
    journal.log.info('a pod is being stopped', { graceSeconds });
  } catch (error) {
    if (!hasCode(error, 'NotSupported') && !hasCode(error, 'NotFound')) throw error;
    state.cannotStop = true;
  }
}

export async function releasePod({ state, tools, journal }: PodParts, signal: AbortSignal): Promise<void> {
  const { calls } = tools;
  const remove = async (ctx: Context): Promise<void> => {
    // A pod that no backend was offered is no reason to write to one that may be the wrong one.
    if (state.backend === undefined && tools.objectionTo(ctx.backend ?? UNNAMED_BACKEND)) return;
    await calls.provider.deletePod(refOf(state.pod), ctx);
  };
  try {
    await calls.act('deletePod', signal, state, remove);
  } catch (error) {
    if (!hasCode(error, 'NotFound')) throw error;
  }
  state.released = true;
  tools.outdate(state.pod.metadata.uid);
  journal.log.info('a pod was removed from the backend');
}

/** `reread` finds out whether a refusal means that the pod is gone already. */
export async function removePod(parts: PodParts, reread: () => Promise<void>, signal: AbortSignal): Promise<void> {
  const { state, tools } = parts;
  const { namespace, name, uid, deletionGracePeriodSeconds } = state.pod.metadata;
  // With no grace period left the pod is about to go unasked. It stays if that delete was cut short between the API
  // server's two writes.
  if (deletionGracePeriodSeconds === 0) await pause(UNASKED_REMOVAL_MS, signal);
  const path = objectPath('pods', namespace, name);
  const options = { gracePeriodSeconds: 0, preconditions: { uid } };
  try {
    if (!state.gone) await tools.client.delete(path, options, { signal, priority: 'finish' });
  } catch (error) {
    if (hasStatus(error, 403, 404, 409)) await reread();
    if (!state.gone) throw error;
  }
  state.removed = true;
}
