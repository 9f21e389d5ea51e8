import { refusal } from '../../pod-spec/admission.js';
import { messageOf } from '../../common/logger.js';
import { allContainers, refOf } from '../../pod-spec/pods.js';
import {
  findProviderError,
  hasCode,
  type Feature,
  type Pod,
  type PodEvent,
  ProviderError,
  type ResolvedPod,
} from '../../provider/index.js';
import { PodResolver, type Resolution } from '../resolve/pod-resolver.js';
import { PodGoneError } from '../resolve/token-requester.js';
import { statusesOf } from './container-status.js';
import { Delivery } from './delivery.js';
import {
  daemonSetHold,
  editWarnings,
  identityWarning,
  ignoredFieldWarnings,
  obstacleOf,
  problemEvent,
  warning,
} from './notices.js';
import type { PodState } from './pod-state.js';
import type { PodTools } from './pod-tools.js';
import { notSupported } from './provider-calls.js';

/** Gives one pod to the provider, whole or not at all, and then keeps its tokens and files fresh. */
export class Handover {
  readonly #state: PodState;
  readonly #tools: PodTools;
  #isFirstOffer: boolean;
  readonly #onStale: () => void;
  /** Something that the pod is resolved from may have changed. */
  #stale = false;
  #resolver: PodResolver | undefined;
  readonly #delivery = new Delivery();
  /** The spec as it was handed over, amendments included. Undefined while it is not known what the provider holds. */
  #given: Pick<Pod, 'spec'> | undefined;
  #said: Set<string> | undefined;

  constructor(state: PodState, tools: PodTools, isFirstOffer: boolean, onStale: () => void) {
    this.#state = state;
    this.#tools = tools;
    this.#isFirstOffer = isFirstOffer;
    this.#onStale = onStale;
  }

  /** When `refresh` is next due. */
  get refreshAt(): number {
    return this.#stale || !this.#given ? 0 : this.#renewAt;
  }

  get #renewAt(): number {
    return this.#resolver?.renewAt ?? Infinity;
  }

  markStale(): void {
    this.#stale = true;
  }

  /** False if the pod is held back and should be tried again; `state` then says why. `onCreate` hears when the provider is called. */
  async start(signal: AbortSignal, onCreate: () => void): Promise<boolean> {
    const state = this.#state;
    const tools = this.#tools;
    const hold = daemonSetHold(state.pod, tools.taintKeys);
    if (hold) return this.#holdBack(hold.reason ?? '', hold.message);
    try {
      if (!tools.calls.features) onCreate();
      const features = tools.calls.features ?? (await tools.calls.readFeatures(signal));
      const pod = await this.#amended(signal);
      state.rejection = refusal(pod, features);
      return state.rejection !== undefined || (await this.#resolveAndCreate(pod, features, signal, onCreate));
    } catch (error) {
      if (signal.aborted || error instanceof PodGoneError) throw error;
      const { code, reason } = findProviderError(error) ?? {};
      if (code !== 'Rejected')
        return this.#holdBack(reason ?? (code === 'Waiting' ? 'Waiting' : 'ProviderError'), messageOf(error));
      state.rejection = { reason: reason ?? 'Rejected', message: messageOf(error) };
      return true;
    }
  }

  /** False if some part could not be brought up to date, and should be tried again. */
  async refresh(signal: AbortSignal): Promise<boolean> {
    const state = this.#state;
    const { calls } = this.#tools;
    const features = calls.features ?? (await calls.readFeatures(signal));
    // After a restart all pods ask at once, and must not hold up new ones.
    const priority = this.#given ? 'work' : 'background';
    this.#given ??= { spec: (await this.#adopted(signal)).spec };
    const resolution = await this.#resolve({ ...state.pod, spec: this.#given.spec }, features, signal, priority);
    // A container's env is needed only if it starts again, so its problems are not worth a warning or a retry.
    const problems = resolution.problems.filter(({ about }) => about === 'volume');
    for (const event of problems.map(problemEvent)) this.#say(event);
    await this.#deliver(resolution, signal, priority === 'background');
    return problems.length === 0 && this.#renewAt > Date.now();
  }

  warnOfEdits(): void {
    for (const event of editWarnings(this.#state.pod, this.#given)) this.#sayOnce(event);
  }

  /** Ends the pod's watches and drops its tokens. */
  release(): void {
    this.#resolver?.release();
    this.#resolver = undefined;
    this.#given = undefined;
  }

  async #resolveAndCreate(
    pod: Pod,
    features: readonly Feature[],
    signal: AbortSignal,
    onCreate: () => void,
  ): Promise<boolean> {
    const state = this.#state;
    const resolution = await this.#resolve(pod, features, signal, 'work');
    if (resolution.problems.length > 0) {
      const { obstacle, events } = obstacleOf(resolution.problems);
      state.obstacle = obstacle;
      for (const event of events) this.#say(event);
      return false;
    }
    const { containers, volumes, pullCredentials = [] } = resolution;
    const initCount = pod.spec.initContainers?.length ?? 0;
    const { restartPolicy } = state;
    const resolved: ResolvedPod = {
      ...refOf(pod),
      pod,
      restartPolicy,
      volumes,
      pullCredentials,
      initContainers: containers.slice(0, initCount),
      containers: containers.slice(initCount),
    };
    for (const event of ignoredFieldWarnings({ ...pod, spec: { ...pod.spec, restartPolicy } }, features))
      this.#sayOnce(event);
    if (state.obstacle?.reason === undefined)
      state.obstacle = { message: 'Waiting for the provider to accept the pod' };
    const isFirstOffer = this.#isFirstOffer;
    this.#isFirstOffer = false;
    onCreate();
    await this.#create(resolved, signal);
    state.handOver(Date.now());
    // Otherwise the provider may have kept an earlier offer, with an older token, and is brought up to date like any adopted pod.
    if (isFirstOffer) {
      this.#given = { spec: pod.spec };
      this.#delivery.changes(resolution)?.commit();
    }
    this.#checkIdentity(pod);
    return true;
  }

  #create(resolved: ResolvedPod, signal: AbortSignal): Promise<void> {
    const { calls } = this.#tools;
    return calls.call('createPod', signal, resolved.pod, async (ctx) => {
      try {
        await calls.provider.createPod(resolved, ctx);
      } finally {
        // A create that outlived its call may have left work behind a delete, which only a list can show.
        if (ctx.signal.aborted) this.#tools.listSoon();
      }
    });
  }

  async #deliver(resolution: Resolution, signal: AbortSignal, isCatchingUp: boolean): Promise<void> {
    const { calls } = this.#tools;
    const { pod } = this.#state;
    const changes = this.#delivery.changes(resolution);
    if (!changes) return;
    try {
      await calls.call(
        'updatePod',
        signal,
        pod,
        (ctx) => calls.provider.updatePod?.(refOf(pod), changes.update, ctx) ?? notSupported('updatePod'),
      );
    } catch (error) {
      if (!hasCode(error, 'NotSupported') && !hasCode(error, 'NotFound')) throw error;
      for (const { name } of hasCode(error, 'NotSupported') && !isCatchingUp ? changes.update.volumes : []) {
        this.#sayOnce(
          warning(
            'VolumeNotUpdated',
            `The volume "${name}" has a renewed token or changed files, but this node's provider cannot update a pod`,
          ),
        );
      }
    }
    changes.commit();
  }

  async #resolve(
    pod: Pod,
    features: readonly Feature[],
    signal: AbortSignal,
    priority: 'work' | 'background',
  ): Promise<Resolution> {
    this.#stale = false;
    const resolution = await this.#tools.turns.take(priority, signal, async () => {
      // A pod that was released while it waited must not get a resolver that nobody would release.
      signal.throwIfAborted();
      this.#resolver ??= new PodResolver(this.#tools.surroundings, pod.metadata.namespace, this.#onStale);
      return this.#resolver.resolve(pod, features, signal, priority);
    });
    for (const event of resolution.warnings) this.#say(event);
    return resolution;
  }

  async #amended(signal: AbortSignal): Promise<Pod> {
    const { amenders, accounts, calls } = this.#tools;
    const original = this.#state.pod;
    if (amenders.length === 0) return original;
    const pod = structuredClone(original);
    try {
      await calls.call('createPod', signal, original, async ({ signal: deadline, logger }) => {
        for (const amend of amenders)
          await amend(pod, {
            signal: deadline,
            logger,
            accountAnnotations: () => accounts.prompt.annotations(original),
          });
      });
    } catch (error) {
      throw findProviderError(error)
        ? error
        : new ProviderError('Waiting', messageOf(error), { reason: 'FailedAmendPod' });
    }
    return pod;
  }

  /** The pod as an earlier process handed it over: its status still names the images of that time. */
  async #adopted(signal: AbortSignal): Promise<Pod> {
    const pod = await this.#amended(signal);
    const images = new Map(statusesOf(pod.status).map(({ name, image }) => [name, image]));
    if (allContainers(pod).every(({ name, image }) => (images.get(name) ?? image) === image)) return pod;
    const copy = structuredClone(pod);
    for (const container of allContainers(copy)) container.image = images.get(container.name) ?? container.image;
    return copy;
  }

  #checkIdentity(pod: Pod): void {
    this.#tools.accounts.gathered.annotations(pod).then(
      (account) => {
        const event = identityWarning(pod, account);
        if (event) this.#say(event);
      },
      (error: unknown) =>
        this.#tools.logger.debug("cannot read a pod's service account", {
          uid: pod.metadata.uid,
          error: messageOf(error),
        }),
    );
  }

  #holdBack(reason: string, message: string): false {
    if (!this.#state.handedOver) this.#state.obstacle = { reason, message };
    this.#say(warning(reason, message));
    return false;
  }

  #say(event: PodEvent): void {
    this.#tools.events.onPod(this.#state.pod, event);
  }

  #sayOnce(event: PodEvent): void {
    if (this.#said?.has(event.message)) return;
    (this.#said ??= new Set()).add(event.message);
    this.#say(event);
  }
}
