import { expand } from '../../pod-spec/expand.js';
import { messageOf } from '../../common/logger.js';
import { pause, withDeadline } from '../../common/time.js';
import { type Action, type ActionFailure, type ActionTarget, performProbe } from './actions.js';

export type ProbeKind = 'Startup' | 'Liveness' | 'Readiness';

/** An exec probe's command sees only the literal values of `env`. */
function expanded(probe: Action, { spec }: ActionTarget): Action {
  const lookUp = (name: string): string | undefined => {
    const entry = spec.env?.findLast((candidate) => candidate.name === name);
    return entry && (entry.value ?? '');
  };
  return probe.exec ? { exec: { command: probe.exec.command?.map((word) => expand(word, lookUp)) } } : probe;
}

/** Running out of time is a failure; what could not be tried throws. */
async function probeOnce(probe: Action, target: ActionTarget, signal: AbortSignal): Promise<ActionFailure> {
  const { timeoutSeconds = 1 } = probe;
  let attempt: AbortSignal | undefined;
  try {
    return await withDeadline(timeoutSeconds * 1000, signal, (own) => {
      attempt = own;
      return performProbe(expanded(probe, target), target, own);
    });
  } catch (error) {
    if (!attempt?.aborted) throw error;
    return `${probe.exec ? 'command' : 'request'} timed out after ${timeoutSeconds}s`;
  }
}

/**
 * Probes until `signal` aborts, and gives whether the container is healthy each time a threshold is met.
 * As on a kubelet, which sees a new container only at a probe's next period, no probe comes the moment it starts.
 */
export async function* probeResults(
  kind: ProbeKind,
  probe: Action,
  target: ActionTarget & { startedMs: number },
  signal: AbortSignal,
): AsyncGenerator<boolean> {
  const { initialDelaySeconds = 0, periodSeconds = 10, successThreshold = 1, failureThreshold = 3 } = probe;
  let dueMs = target.startedMs + 1000 * Math.max(initialDelaySeconds, kind === 'Readiness' ? 1 : periodSeconds);
  let streak = { passed: false, length: 0 };
  for (;;) {
    await pause(dueMs - Date.now(), signal);
    if (signal.aborted) return;
    dueMs = Date.now() + periodSeconds * 1000;
    const failure = await probeOnce(probe, target, signal).catch((error: unknown) => new Error(messageOf(error)));
    if (signal.aborted) return;
    if (failure instanceof Error) {
      target.warn('Unhealthy', `${kind} probe errored and resulted in unknown state: ${failure.message}`);
      continue;
    }
    const passed = failure === undefined;
    if (!passed) target.warn('Unhealthy', `${kind} probe failed: ${failure}`);
    streak = { passed, length: passed === streak.passed ? streak.length + 1 : 1 };
    if (streak.length >= (passed ? successThreshold : failureThreshold)) yield passed;
  }
}
