import { hasEnded } from '../../pod-spec/pods.js';
import type { Cause, Failure, Feature, Pod, PodReport, ResolvedPod } from '../../provider/index.js';
import { sameJson } from '../kube/patch.js';
import { UNNAMED_BACKEND } from './backends.js';
import { conditionOf, HANDED_OVER, recordedBackend } from './conditions.js';
import { DEADLINE_EXCEEDED, hasRun, statusesOf } from './container-status.js';
import { type Custody, type CustodyNews, nextCustody } from './custody.js';
import { isOver, type Obstacle, type StatusFacts } from './status.js';

/** How long a pod that has never been listed may take to appear. */
const FIRST_LISTING_MS = 60_000;
const FIRST_LIST_MS = 5000;

/** What is the same for all pods of a node. */
export interface NodeFacts {
  hostIP: string;
  runOwnerlessPodsOnce: boolean;
  /** Undefined until the provider has answered. */
  features(): readonly Feature[] | undefined;
  /** The backend that the provider stands for. Undefined while that is not known. */
  backend(): string | undefined;
  /** The report as the cluster sees the pod, which may be at another address. */
  amendReport(report: PodReport): PodReport;
}

export const anyHasRun = (pod: Pod): boolean => statusesOf(pod.status).some(hasRun);

export function showsProgress({ containers, done, failure }: PodReport): boolean {
  const hasBegun = containers.some(({ state, lastTermination }) => !('waiting' in state) || lastTermination);
  return hasBegun || done === true || failure !== undefined;
}

/** What the node knows of one pod. It can all be learnt again from the API server and the provider. */
export class PodState {
  readonly #node: NodeFacts;
  readonly #firstSeenAt = Date.now();
  #custody: Custody = { kind: 'unheard' };
  #outlivedDeadline = false;
  /** The newest copy. */
  pod: Pod;
  /** The API server no longer has the pod. */
  gone = false;
  report: PodReport | undefined;
  /** The backend that has the pod, or was offered it. No other is asked to do anything about it. */
  backend: string | undefined;
  handedOverAt: number | undefined;
  obstacle: Obstacle | undefined;
  /** The pod is not offered before this time. */
  heldUntil = 0;
  rejection: Cause | undefined;
  /** The stop that the provider has accepted. */
  stop: { graceSeconds: number; at: number } | undefined;
  cannotStop = false;
  /** `deletePod` has succeeded, or the backend was written off. */
  released = false;
  /** The API server has accepted our delete. */
  removed = false;
  /**
   * An earlier process may have started the pod and died before recording it. The provider's first list tells, if it
   * comes by this time.
   */
  awaitsListUntil: number;

  constructor(pod: Pod, node: NodeFacts, isNew: boolean) {
    this.#node = node;
    this.pod = pod;
    this.awaitsListUntil = isNew ? 0 : this.#firstSeenAt + FIRST_LIST_MS;
    this.takePod(pod);
  }

  get custody(): Custody {
    return this.#custody;
  }

  get handedOver(): boolean {
    return this.handedOverAt !== undefined;
  }

  /** Whether the provider is known to stand for another backend than the pod's. */
  get isElsewhere(): boolean {
    const present = this.#node.backend();
    return this.backend !== undefined && present !== undefined && present !== this.backend;
  }

  get restartPolicy(): ResolvedPod['restartPolicy'] {
    const { spec, metadata } = this.pod;
    const policy = (spec.restartPolicy ?? 'Always') as ResolvedPod['restartPolicy'];
    const runsOnce = this.#node.runOwnerlessPodsOnce && !metadata.ownerReferences?.length;
    return policy === 'Always' && runsOnce ? 'Never' : policy;
  }

  /** When `activeDeadlineSeconds` runs out; Infinity without one. */
  get deadline(): number {
    const { spec, status } = this.pod;
    if (spec.activeDeadlineSeconds === undefined) return Infinity;
    const startedAt = status?.startTime === undefined ? this.#firstSeenAt : Date.parse(status.startTime);
    return startedAt + spec.activeDeadlineSeconds * 1000;
  }

  takePod(pod: Pod): void {
    // The hand-over keeps the spec that it gave, so sharing that saves a copy for each pod.
    this.pod = sameJson(pod.spec, this.pod.spec) ? { ...pod, spec: this.pod.spec } : pod;
    this.backend ??= recordedBackend(pod);
    const record = conditionOf(pod, HANDED_OVER);
    // Containers that ran count too, for pods that another kind of virtual node started.
    if (this.handedOver || !(record ?? anyHasRun(pod))) return;
    this.backend ??= UNNAMED_BACKEND;
    this.handOver(Date.parse(record?.lastTransitionTime ?? '') || 0);
  }

  /** True if the report is news. */
  takeReport(report: PodReport): boolean {
    this.takeNews({ kind: 'reported' });
    if (sameJson(report, this.report)) return false;
    this.report = report;
    // A report alone does not prove a hand-over: a create that failed halfway can leave one behind.
    if (showsProgress(report)) this.handOver(Date.now());
    return true;
  }

  takeNews(news: CustodyNews): void {
    this.#custody = nextCustody(this.#custody, news);
  }

  /** A whole list of the pod's own backend, which began at `listedAt`, lacks the pod. */
  takeAbsence(listedAt: number): void {
    if (this.handedOverAt === undefined || listedAt <= this.handedOverAt) return;
    if (this.released || hasEnded(this.pod)) return;
    const hadAppeared = this.report !== undefined || anyHasRun(this.pod);
    const isOverdue = hadAppeared || listedAt - this.handedOverAt >= FIRST_LISTING_MS;
    this.takeNews({ kind: 'absent', listedAt, isOverdue });
  }

  handOver(at: number): void {
    this.handedOverAt ??= at;
    this.obstacle = undefined;
  }

  /** Remembers a deadline that was missed, since stopping the pod wipes out the evidence. */
  checkDeadline(now: number): void {
    this.#outlivedDeadline = this.#exceededDeadline(now);
  }

  facts(now: number): StatusFacts {
    const failure = this.#exceededDeadline(now) ? DEADLINE_EXCEEDED : this.#loss();
    return this.#factsGiven(failure, now);
  }

  /** A pod that ended in time has not exceeded its deadline, however late the node learns of it. */
  #exceededDeadline(now: number): boolean {
    if (this.#outlivedDeadline) return true;
    if (now < this.deadline) return false;
    if (!this.handedOver || this.released) return true;
    if (!this.report || this.#custody.kind === 'doubted') return false;
    const endedLate = this.report.containers.some(
      ({ state }) => 'terminated' in state && Date.parse(state.terminated.finishedAt ?? '') >= this.deadline,
    );
    return endedLate || !isOver(this.#factsGiven(undefined, now));
  }

  #loss(): Failure | undefined {
    if (this.#custody.kind !== 'lost' || this.pod.metadata.deletionTimestamp || this.report?.done) return undefined;
    return this.report?.failure ?? this.#custody.failure;
  }

  #factsGiven(failure: Failure | undefined, now: number): StatusFacts {
    const { pod, report, backend, handedOver, obstacle, released, custody } = this;
    const features = this.#node.features();
    const mayRestart = !this.stop && (features?.includes('restarts') ?? true);
    return {
      pod,
      report: report && this.#node.amendReport(report),
      backend,
      handedOver,
      obstacle,
      failure,
      released,
      features,
      now,
      rejection: handedOver ? undefined : this.rejection,
      doubt: custody.kind === 'doubted' && now >= custody.showAt ? custody.cause : undefined,
      isVouchedFor: custody.kind === 'held',
      restartPolicy: mayRestart ? this.restartPolicy : 'Never',
      followsRestartRules: !this.stop && (features?.includes('restartRules') ?? true),
      hostIP: this.#node.hostIP,
      startTime: this.#firstSeenAt,
    };
  }
}
