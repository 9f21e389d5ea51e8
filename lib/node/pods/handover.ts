import { context, ROOT_CONTEXT, type Span, SpanStatusCode, trace } from '@opentelemetry/api';
import { messageOf, messageWithCauses } from '../../common/logger.js';
import { refusal } from '../../pod-spec/admission.js';
import { hasEnded } from '../../pod-spec/pods.js';
import { type Cause, type Feature, findProviderError, type Pod, type ResolvedPod } from '../../provider/index.js';
import { type Resolution, resolvedPodOf } from '../resolve/resolution.js';
import { PodGoneError } from '../resolve/token-requester.js';
import { heldElsewhere } from './backends.js';
import { backoffHold, daemonSetHold, ignoredFieldWarnings, obstacleOf, warning } from './notices.js';
import type { PodInputs } from './pod-inputs.js';
import type { PodJournal } from './pod-journal.js';
import type { PodState } from './pod-state.js';
import type { PodTools } from './pod-tools.js';
import type { Obstacle } from './status.js';

const tracer = trace.getTracer('podferry');

/** The parts of one pod's worker that its steps share. */
export interface PodParts {
  state: PodState;
  tools: PodTools;
  journal: PodJournal;
  inputs: PodInputs;
}

export interface HandoverListener {
  /** The provider is being called, which may take long. */
  calling(): void;
  /** The provider holds exactly this, made from `original`. Not heard if it may have kept an earlier offer. */
  given(original: Pod, amended: Pod, resolution: Resolution): void;
}

/** Gives one pod to the provider, whole or not at all. */
export class Handover {
  readonly #parts: PodParts;
  readonly #listener: HandoverListener;
  #isFirstOffer: boolean;
  /** From the first sight of the pod until it is handed over. */
  #span: Span | undefined;
  /** When the back-off let the pod through, and how long its owner's streak was. */
  #admitted: { at: number; streak: number } | undefined;

  constructor(parts: PodParts, isFirstOffer: boolean, listener: HandoverListener) {
    this.#parts = parts;
    this.#isFirstOffer = isFirstOffer;
    this.#listener = listener;
  }

  /** False if the pod is held back and should be tried again; its state then says why. */
  async start(signal: AbortSignal): Promise<boolean> {
    const { state, tools } = this.#parts;
    const { namespace, name, uid } = state.pod.metadata;
    const attributes = { 'k8s.namespace.name': namespace, 'k8s.pod.name': name, 'k8s.pod.uid': uid };
    this.#span ??= tracer.startSpan('start pod', { root: true, attributes });
    const obstacle = daemonSetHold(state.pod, tools.taintKeys) ?? this.#backOff();
    if (obstacle) return this.#holdBack(obstacle);
    try {
      return await context.with(trace.setSpan(ROOT_CONTEXT, this.#span), () => this.#offer(signal));
    } catch (error) {
      if (signal.aborted || error instanceof PodGoneError) throw error;
      const { code, reason } = findProviderError(error) ?? {};
      const message = code ? messageOf(error) : messageWithCauses(error);
      if (code === 'Rejected') return this.#reject({ reason: reason ?? code, message });
      return this.#holdBack({ reason: reason ?? (code === 'Waiting' ? code : 'ProviderError'), message });
    }
  }

  /** Hears of each copy of the pod in the order of the watch, and so before the pod's replacement. */
  notice(pod: Pod): void {
    if (!this.#admitted || !hasEnded(pod)) return;
    this.#parts.tools.backoff.noteEnd(pod, this.#admitted);
    this.#admitted = undefined;
  }

  endSpan(): void {
    this.#span?.end();
    this.#span = undefined;
  }

  #backOff(): Obstacle | undefined {
    if (this.#admitted) return undefined;
    const { state, tools } = this.#parts;
    const { length, until } = tools.backoff.streakOf(state.pod);
    const now = Date.now();
    if (now >= until) {
      this.#admitted = { at: now, streak: length };
      return undefined;
    }
    state.heldUntil = until;
    return backoffHold(until - now);
  }

  async #offer(signal: AbortSignal): Promise<boolean> {
    const { state, tools, journal, inputs } = this.#parts;
    const { calls } = tools;
    if (!calls.features || calls.backend === undefined) this.#listener.calling();
    const features = calls.features ?? (await calls.readFeatures(signal));
    const objection = this.#objectionTo(calls.backend ?? (await calls.readBackend(signal)));
    if (objection) return this.#holdBack(objection);
    inputs.isStale = false;
    const original = state.pod;
    const pod = await inputs.amend(original, signal);
    const rejection = refusal(pod, features);
    if (rejection) return this.#reject(rejection);
    const resolution = await inputs.resolve(pod, features, signal, 'work');
    if (resolution.problems.length > 0) {
      const { obstacle, events } = obstacleOf(resolution.problems);
      state.obstacle = obstacle;
      journal.waits(events);
      return false;
    }
    const isFirstOffer = this.#isFirstOffer;
    if (!(await this.#create(resolvedPodOf(pod, resolution, state.restartPolicy), features, signal))) return false;
    if (isFirstOffer) this.#listener.given(original, pod, resolution);
    this.#checkAccount(pod);
    return true;
  }

  #objectionTo(backend: string): Obstacle | undefined {
    const { state, tools } = this.#parts;
    const offeredTo = state.backend ?? backend;
    return offeredTo === backend ? tools.objectionTo(backend) : heldElsewhere(tools.nodeName, offeredTo, backend);
  }

  async #create(resolved: ResolvedPod, features: readonly Feature[], signal: AbortSignal): Promise<boolean> {
    const { state, tools, journal } = this.#parts;
    const { calls, network } = tools;
    const { pod, restartPolicy } = resolved;
    const admitted = await network.admit(resolved, features);
    const asRun = { ...pod, spec: { ...pod.spec, restartPolicy } };
    for (const event of ignoredFieldWarnings(asRun, network.featuresFor(pod, features))) journal.sayOnce(event);
    if (state.obstacle?.reason === undefined)
      state.obstacle = { message: 'Waiting for the provider to accept the pod' };
    this.#listener.calling();
    // Resolving takes time, in which the provider may have come to stand for another backend.
    const backend = calls.backend ?? (await calls.readBackend(signal));
    const objection = this.#objectionTo(backend);
    if (objection) return this.#holdBack(objection);
    await calls.act('createPod', signal, { pod, backend }, async (ctx) => {
      // A call that fails may still have reached the backend.
      state.backend = backend;
      this.#isFirstOffer = false;
      try {
        await calls.provider.createPod(admitted, ctx);
      } finally {
        // A create that outlived its call may have left work behind a delete, which only a list can show.
        if (ctx.signal.aborted) tools.listSoon();
      }
    });
    state.handOver(Date.now());
    journal.log.info('a pod was handed over', { backend });
    this.endSpan();
    return true;
  }

  #checkAccount(pod: Pod): void {
    const { tools, journal } = this.#parts;
    tools.accounts.gathered.annotations(pod).then(
      (account) => {
        for (const event of tools.accountWarnings(pod, account)) tools.events.onPod(pod, event);
      },
      (error: unknown) => journal.log.debug("cannot read a pod's service account", { error: messageOf(error) }),
    );
  }

  #reject(cause: Cause): true {
    this.#parts.state.rejection = cause;
    this.#span?.setStatus({ code: SpanStatusCode.ERROR, message: cause.reason });
    this.endSpan();
    return true;
  }

  #holdBack(obstacle: Obstacle): false {
    const { state, journal } = this.#parts;
    if (!state.handedOver) state.obstacle = obstacle;
    if (obstacle.reason !== undefined) journal.waits([warning(obstacle.reason, obstacle.message)]);
    return false;
  }
}
