import { hasEnded } from '../../pod-spec/pods.js';
import { sameJson } from '../kube/patch.js';
import type { Cause, Feature, Pod, PodReport, ResolvedPod } from '../../provider/index.js';
import { conditionOf, HANDED_OVER } from './conditions.js';
import { hasRun, statusesOf } from './container-status.js';
import { isOver, type Obstacle, type StatusFacts } from './status.js';

const DEADLINE_EXCEEDED: Cause = {
  reason: 'DeadlineExceeded',
  message: 'Pod was active on the node longer than the specified deadline',
};
export const LOST: Cause = {
  reason: 'PodLost',
  message: 'The backend no longer knows this pod, which may have run; it will not be run again',
};

/** How long a pod may be missing from the provider's list: briefly if it was there before, longer if it may be yet to appear. */
const LOST_AFTER_MS = { seen: 3000, unseen: 60_000 };

const FIRST_LIST_MS = 5000;

/** What is the same for all pods of a node. */
export interface NodeFacts {
  hostIP: string;
  runOwnerlessPodsOnce: boolean;
  /** Undefined until the provider has answered. */
  features(): readonly Feature[] | undefined;
}

export const anyHasRun = (pod: Pod): boolean => statusesOf(pod.status).some(hasRun);

const showsProgress = ({ containers, done, failure }: PodReport): boolean =>
  Boolean(done || failure) || containers.some(({ state, lastTermination }) => !('waiting' in state) || lastTermination);

/** What the node knows of one pod. It can all be learnt again from the API server and the provider. */
export class PodState {
  readonly #node: NodeFacts;
  /** The newest copy. */
  pod: Pod;
  /** The API server no longer has the pod. */
  gone = false;
  report: PodReport | undefined;
  handedOverAt: number | undefined;
  obstacle: Obstacle | undefined;
  rejection: Cause | undefined;
  /** The stop that the provider has accepted. */
  stop: { graceSeconds: number; at: number } | undefined;
  cannotStop = false;
  /** `deletePod` has succeeded. */
  released = false;
  /** The API server has accepted our delete. */
  removed = false;
  lost = false;
  /** An earlier process may have started the pod and died before recording it. The provider's first list tells, if it comes in time. */
  inDoubtUntil: number;
  #missingSince: number | undefined;
  #outlivedDeadline = false;
  readonly #firstSeenAt = Date.now();

  constructor(pod: Pod, node: NodeFacts, isNew: boolean) {
    this.#node = node;
    this.pod = pod;
    this.inDoubtUntil = isNew ? 0 : this.#firstSeenAt + FIRST_LIST_MS;
    this.takePod(pod);
  }

  get handedOver(): boolean {
    return this.handedOverAt !== undefined;
  }

  get restartPolicy(): ResolvedPod['restartPolicy'] {
    const { spec, metadata } = this.pod;
    const policy = (spec.restartPolicy ?? 'Always') as ResolvedPod['restartPolicy'];
    return policy === 'Always' && this.#node.runOwnerlessPodsOnce && !metadata.ownerReferences?.length
      ? 'Never'
      : policy;
  }

  /** When `activeDeadlineSeconds` runs out; Infinity without one. */
  get deadline(): number {
    const seconds = this.pod.spec.activeDeadlineSeconds;
    return seconds === undefined
      ? Infinity
      : Date.parse(this.pod.status?.startTime ?? new Date(this.#firstSeenAt).toISOString()) + seconds * 1000;
  }

  takePod(pod: Pod): void {
    // The handover keeps the spec that it handed over, so sharing that saves a copy for each pod.
    this.pod = sameJson(pod.spec, this.pod.spec) ? { ...pod, spec: this.pod.spec } : pod;
    // Containers that ran count too, for pods that another kind of virtual node started.
    if (this.handedOver || !(conditionOf(pod, HANDED_OVER) ?? anyHasRun(pod))) return;
    this.handOver(Date.parse(conditionOf(pod, HANDED_OVER)?.lastTransitionTime ?? '') || 0);
  }

  /** True if the report is news. */
  takeReport(report: PodReport): boolean {
    this.#missingSince = undefined;
    if (report.unknown || sameJson(report, this.report)) return false;
    // A copy, since a provider in this process may go on to change its own.
    this.report = JSON.parse(JSON.stringify(report)) as PodReport;
    // A report alone does not prove a hand-over: a create that failed halfway can leave one behind.
    if (showsProgress(report)) this.handOver(Date.now());
    return true;
  }

  handOver(at: number): void {
    this.handedOverAt ??= at;
    this.obstacle = undefined;
  }

  /** Notes that a listing which began at `listedAt` lacks the pod. True while it is too early to call it lost. */
  noteMissing(listedAt: number): boolean {
    this.inDoubtUntil = 0;
    if (
      this.handedOverAt === undefined ||
      listedAt <= this.handedOverAt ||
      this.released ||
      this.lost ||
      hasEnded(this.pod)
    )
      return false;
    this.#missingSince ??= listedAt;
    const hadAppeared =
      this.report !== undefined || anyHasRun(this.pod) || listedAt - this.handedOverAt >= LOST_AFTER_MS.unseen;
    this.lost = hadAppeared && listedAt - this.#missingSince >= LOST_AFTER_MS.seen;
    return !this.lost;
  }

  /** A pod that ended in time has not exceeded its deadline, however late the node learns of it. */
  exceededDeadline(now: number): boolean {
    if (this.#outlivedDeadline || now < this.deadline) return this.#outlivedDeadline;
    if (!this.handedOver || this.released || this.lost) return (this.#outlivedDeadline = true);
    if (!this.report) return false;
    const endedLate = this.report.containers.some(
      ({ state }) => 'terminated' in state && Date.parse(state.terminated.finishedAt ?? '') >= this.deadline,
    );
    return (this.#outlivedDeadline = endedLate || !isOver(this.#factsGiven(false, now)));
  }

  facts(now: number): StatusFacts {
    return this.#factsGiven(this.exceededDeadline(now), now);
  }

  #factsGiven(exceededDeadline: boolean, now: number): StatusFacts {
    const pod = this.pod;
    const report = this.report;
    const handedOver = this.handedOver;
    const obstacle = this.obstacle;
    const features = this.#node.features();
    const restarts = !this.stop && (features?.includes('restarts') ?? true);
    const wasLost = this.lost && !pod.metadata.deletionTimestamp && !report?.done;
    return {
      pod,
      report,
      handedOver,
      obstacle,
      rejection: handedOver ? undefined : this.rejection,
      failure: exceededDeadline ? DEADLINE_EXCEEDED : wasLost ? (report?.failure ?? LOST) : undefined,
      released: this.released || this.lost,
      restartPolicy: restarts ? this.restartPolicy : 'Never',
      hostIP: this.#node.hostIP,
      sharesHostIP: features?.includes('latePodIP') === false,
      startTime: this.#firstSeenAt,
      now,
    };
  }
}
