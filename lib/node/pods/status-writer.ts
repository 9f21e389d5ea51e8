import { messageOf } from '../../common/logger.js';
import { hasEnded } from '../../pod-spec/pods.js';
import { backoffMs } from '../../common/time.js';
import { hasStatus, isPassing, retryAfterMs } from '../kube/api-error.js';
import { objectPath, slim } from '../kube/objects.js';
import type { Pod } from '../../provider/index.js';
import { didStart, statusesOf } from './container-status.js';
import type { PodState } from './pod-state.js';
import type { PodTools } from './pod-tools.js';
import { statusPatch } from './status-patch.js';
import { deriveStatus } from './status.js';

/** Two writers that disagree, as overlapping nodes briefly can, take turns no faster than this. */
const REPAIR_INTERVAL_MS = 1000;

export interface StatusListener {
  /** The API server's copy after a write. */
  written(pod: Pod): void;
  /** Our copy is out of date, or the pod is gone: read it again. */
  reread(): Promise<void>;
}

/** Keeps one pod's status in line with its state: one write at a time, changes merged, none that changes nothing. */
export class StatusWriter {
  readonly #state: PodState;
  readonly #tools: PodTools;
  readonly #listener: StatusListener;
  /** Resolves when no write is under way. */
  idle: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #dueAt = Infinity;
  #notBefore = 0;
  #failures = 0;
  #repairedAt = 0;
  /** The version that our last write gave, and that write: a server that drops a field must not be sent it for ever. */
  #last: { version: string | undefined; text: string } | undefined;
  #inFlight: AbortController | undefined;
  #stopped = false;

  constructor(state: PodState, tools: PodTools, listener: StatusListener) {
    this.#state = state;
    this.#tools = tools;
    this.#listener = listener;
  }

  /** Writes what has changed, within `delayMs`. */
  schedule(delayMs = 0): void {
    const dueAt = Math.max(Date.now() + delayMs, this.#notBefore);
    if (this.#stopped || dueAt >= this.#dueAt) return;
    this.#dueAt = dueAt;
    if (!this.idle) this.#arm();
  }

  /** Someone else changed the pod. */
  repair(): void {
    this.schedule(Math.max(0, this.#repairedAt + REPAIR_INTERVAL_MS - Date.now()));
    this.#repairedAt = this.#dueAt;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.#inFlight?.abort();
  }

  #arm(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#stopped || this.#dueAt === Infinity) return;
    const waitMs = Math.max(this.#dueAt, this.#notBefore) - Date.now();
    if (waitMs > 0) {
      this.#timer = setTimeout(() => this.#arm(), waitMs);
      return;
    }
    this.idle = this.#flush().finally(() => {
      this.idle = undefined;
      this.#arm();
    });
  }

  async #flush(): Promise<void> {
    // Lets the changes of this turn of the event loop share a write.
    await new Promise(setImmediate);
    this.#dueAt = Infinity;
    try {
      await this.#write();
      this.#failures = 0;
    } catch (error) {
      if (this.#stopped) return;
      await this.#recover(error);
    }
  }

  async #write(): Promise<void> {
    const { pod, gone } = this.#state;
    if (this.#stopped || gone || hasEnded(pod)) return;
    const status = statusPatch(pod, deriveStatus(this.#state.facts(Date.now())));
    const { namespace, name, uid, resourceVersion } = pod.metadata;
    const text = JSON.stringify(status);
    if (!status || (this.#last?.version === resourceVersion && this.#last?.text === text)) return;
    // The version makes sure that a terminal phase which we have not seen yet is never overwritten.
    const body = { metadata: { uid, resourceVersion }, status };
    this.#inFlight = new AbortController();
    const call = { signal: this.#inFlight.signal, priority: 'finish' } as const;
    const written = slim(
      await this.#tools.client.patch<Pod>(`${objectPath('pods', namespace, name)}/status`, body, call).finally(() => {
        this.#inFlight = undefined;
      }),
    );
    this.#last = written.metadata.resourceVersion === resourceVersion ? { version: resourceVersion, text } : undefined;
    this.#announce(pod, written);
    this.#listener.written(written);
  }

  async #recover(error: unknown): Promise<void> {
    const state = this.#state;
    const tools = this.#tools;
    if (hasStatus(error, 403, 404, 409, 422)) await this.#listener.reread().catch(() => undefined);
    this.#failures += 1;
    if (!isPassing(error) && !hasStatus(error, 409) && !state.gone) {
      tools.events.onPod(state.pod, { type: 'Warning', reason: 'FailedStatusUpdate', message: messageOf(error) });
    }
    const isRoutine = state.gone || (hasStatus(error, 409) && this.#failures < 3);
    if (!isRoutine) {
      tools.logger[this.#failures === 1 ? 'warn' : 'debug']("cannot write a pod's status", {
        uid: state.pod.metadata.uid,
        error: messageOf(error),
      });
      this.#notBefore = Date.now() + Math.max(retryAfterMs(error), backoffMs(this.#failures, 200, 5000));
    }
    this.schedule();
  }

  #announce(before: Pod, after: Pod): void {
    const { events, telemetry } = this.#tools;
    const known = statusesOf(before.status)
      .filter(didStart)
      .map(({ containerID }) => containerID);
    for (const { name } of statusesOf(after.status).filter(
      (status) => didStart(status) && !known.includes(status.containerID),
    )) {
      events.onPod(after, { type: 'Normal', reason: 'Started', message: `Started container ${name}`, container: name });
    }
    const { phase, reason, message = '' } = after.status ?? {};
    if (phase === 'Failed' && reason)
      events.onPod(after, { type: reason === 'DeadlineExceeded' ? 'Normal' : 'Warning', reason, message });
    if (before.status?.phase === 'Pending' && phase !== 'Pending' && statusesOf(after.status).some(didStart)) {
      telemetry.podStarted(Math.max(0, Date.now() - Date.parse(after.metadata.creationTimestamp ?? '')) / 1000);
    }
  }
}
