import { hasEnded } from '../../pod-spec/pods.js';
import type { ContainerReport, Pod, PodRef, PodReport } from '../../provider/index.js';
import { JOB_ANNOTATION } from '../wire.js';
import { progressOf, statedContainers, type Status } from './replies.js';

/** Whether the peer has the job. `maybe` follows a restart or a lost reply, and only a status can settle it. */
export type JobPresence = 'no' | 'maybe' | 'yes';

function recordedEnds({ status }: Pod): ContainerReport[] {
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])].flatMap(({ name, state }) =>
    state?.terminated ? [{ name, state: { terminated: state.terminated } }] : [],
  );
}

/** What is known of one pod's job. */
export class Job {
  id: string | undefined;
  /** The create or delete that is on its way. */
  pending: Promise<unknown> | undefined;
  /** The errors with which the plugin has answered creates. */
  readonly refusals: string[] = [];
  /** When the peer last said anything of it. */
  answeredAt = 0;
  /** Until then it is asked about on its own, since it makes a whole request fail. */
  apartUntil = 0;
  readonly #ref: PodRef;
  #source: Pod;
  #stated: ContainerReport[];
  #isSilent = false;
  #deniedSince: number | undefined;

  constructor(
    { uid, namespace, name, pod }: PodRef,
    public presence: JobPresence,
  ) {
    this.#ref = { uid, namespace, name };
    this.#source = pod ?? { metadata: this.#ref, spec: { containers: [] } };
    this.#stated = pod && hasEnded(pod) ? recordedEnds(pod) : [];
  }

  get uid(): string {
    return this.#ref.uid;
  }

  /** The Pod as an interLink node would send it, without what was resolved for the create. */
  get pod(): Pod {
    const { metadata, spec, status } = this.#source;
    const annotations = { ...metadata.annotations, ...(this.id && { [JOB_ANNOTATION]: this.id }) };
    return { metadata: { ...metadata, annotations, managedFields: undefined }, spec, status };
  }

  set pod(pod: Pod) {
    this.#source = pod;
  }

  /** A job that has ended is not asked about again: plugins forget, and some then fail. */
  get needsStatus(): boolean {
    const ended = this.#stated.filter(({ state }) => 'terminated' in state);
    const isOver =
      ended.length > 0 &&
      this.#source.spec.containers.every(({ name }) => ended.some((container) => container.name === name));
    return this.presence === 'maybe' || (this.presence === 'yes' && !isOver);
  }

  doubt(): void {
    this.presence = 'maybe';
    this.#deniedSince = undefined;
  }

  /** Takes the peer's entry, and says whether it showed a job. */
  heard(status: Status | undefined): boolean {
    const stated = status ? statedContainers(status) : [];
    if (status) this.answeredAt = Date.now();
    if (stated.length === 0) {
      this.#isSilent = true;
      return false;
    }
    this.#stated = stated;
    this.id = status?.JID ?? this.id;
    this.presence = 'yes';
    this.#isSilent = false;
    this.#deniedSince = undefined;
    return true;
  }

  /** The peer knew no such job when asked at `askedAt`. That is believed once it has held for longer than any cache. */
  denied(askedAt: number, cacheMs: number): void {
    if (this.presence !== 'maybe') return;
    if (this.#deniedSince === undefined) this.#deniedSince = Date.now();
    else if (askedAt - this.#deniedSince >= cacheMs) this.presence = 'no';
  }

  /** A round of questions went wrong, so its silence proves nothing. */
  undecided(): void {
    this.#deniedSince = undefined;
  }

  report(): PodReport {
    const base = { ...this.#ref, ...(this.id && { id: `interLink job ${this.id}` }) };
    if (!this.#isSilent) return { ...base, ...progressOf(this.#stated, this.#source) };
    const message =
      'the interLink plugin says nothing of this pod. ' +
      'Its status is kept, since the protocol cannot tell a lost job from a slow one';
    return { ...base, containers: [], unknown: true, waiting: { reason: 'StatusUnknown', message } };
  }
}
