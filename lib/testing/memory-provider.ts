import { PassThrough, type Readable } from 'node:stream';
import { z } from 'zod';
import { whenAborted } from '../common/time.js';
import { ALL_FEATURES } from '../pod-spec/features.js';
import { allContainers, hasEnded, isSidecar } from '../pod-spec/pods.js';
import {
  type ContainerReport,
  type Context,
  type Feature,
  type ListContext,
  type LogOptions,
  type NodeStatus,
  type Pod,
  type PodRef,
  type PodReport,
  type PodUpdate,
  type Provider,
  ProviderError,
  type ResolvedPod,
} from '../provider/index.js';

const CAPACITY = { cpu: '1000000', memory: '4Pi', pods: '20000' };

const LACKING: Feature[] = ['latePodIP', 'apiRelay', 'clusterNetwork'];

/** What one node has here. Only reports are kept, so a pod costs a few hundred bytes. */
interface OwnerPods {
  pods: Map<string, PodReport>;
  watchers: Set<(report: PodReport) => void>;
  /** The followed logs of each pod. */
  followers: Map<string, Set<PassThrough>>;
}

const startOf = ({ state }: ContainerReport): string | undefined => {
  if ('running' in state) return state.running.startedAt;
  return 'terminated' in state ? state.terminated.startedAt : undefined;
};

const finished = (name: string, startedAt: string | undefined, finishedAt: string): ContainerReport => ({
  name,
  state: { terminated: { exitCode: 0, startedAt, finishedAt } },
});

/**
 * A provider that runs nothing, for tests and benchmarks. Init containers succeed at once; every other container runs
 * until its pod is stopped, and then exits with 0. A container's log is the line `NAME started`. It claims room for
 * 20,000 pods.
 */
export class MemoryProvider implements Provider {
  readonly #owners = new Map<string, OwnerPods>();

  /** Reports the pod as running before it returns. */
  async createPod({ pod, initContainers, containers }: ResolvedPod, ctx: Context): Promise<void> {
    this.run(pod, [...initContainers, ...containers], ctx);
  }

  /** Forgets the pod. */
  async deletePod({ uid }: PodRef, ctx: Context): Promise<void> {
    this.#of(ctx).pods.delete(uid);
    this.#endLogs(uid, ctx);
  }

  /** The pods of `ctx.owner`. */
  async listPods(ctx: Context): Promise<PodReport[]> {
    return [...this.#of(ctx).pods.values()];
  }

  /** Everything but the features of a pod's network, so that no pod is refused. */
  async features(): Promise<Feature[]> {
    return ALL_FEATURES.filter((feature) => !LACKING.includes(feature));
  }

  /** Ends the pod's containers at once. */
  async stopPod(pod: PodRef, _graceSeconds: number, ctx: Context): Promise<void> {
    const report = this.#held(pod, ctx);
    if (report.done) return;
    const now = new Date().toISOString();
    const containers = report.containers.map((each) =>
      'running' in each.state ? finished(each.name, startOf(each), now) : each,
    );
    this.#publish({ ...report, containers, done: true }, ctx);
    this.#endLogs(pod.uid, ctx);
  }

  /** Starts the new ephemeral containers, and keeps nothing else of the update. */
  async updatePod(pod: PodRef, { ephemeralContainers = [] }: PodUpdate, ctx: Context): Promise<void> {
    const report = this.#held(pod, ctx);
    const added = ephemeralContainers.filter(({ name }) => !report.containers.some((each) => each.name === name));
    if (added.length === 0 || report.done) return;
    const state = { running: { startedAt: new Date().toISOString() } };
    this.#publish(
      { ...report, containers: [...report.containers, ...added.map(({ name }) => ({ name, state }))] },
      ctx,
    );
  }

  /** Reports each change as it is made. */
  async watchPods(report: (report: PodReport) => void, ctx: Context): Promise<void> {
    const { pods, watchers } = this.#of(ctx);
    const watcher = (changed: PodReport): void => report(changed);
    pods.forEach(watcher);
    watchers.add(watcher);
    await whenAborted(ctx.signal);
    watchers.delete(watcher);
  }

  /** Always healthy. */
  async nodeStatus(): Promise<NodeStatus> {
    return { capacity: CAPACITY };
  }

  /** The container's one line, if the options select it. */
  async logs(
    pod: PodRef,
    container: string,
    { follow, timestamps, tailLines, sinceTime }: LogOptions,
    ctx: Context,
  ): Promise<Readable> {
    const report = this.#held(pod, ctx).containers.find(({ name }) => name === container);
    const time = report && startOf(report);
    if (!report || time === undefined)
      throw new ProviderError('NotFound', `pod ${pod.name} has no container ${container}`);
    const log = new PassThrough();
    const isSelected = tailLines !== 0 && (sinceTime === undefined || Date.parse(sinceTime) <= Date.parse(time));
    if (isSelected) log.write(`${timestamps ? time.replace('Z', '000000Z ') : ''}${container} started\n`);
    if (!follow || !('running' in report.state)) return log.end();
    const { followers } = this.#of(ctx);
    const logs = followers.get(pod.uid) ?? new Set();
    followers.set(pod.uid, logs.add(log));
    return log.on('close', () => logs.delete(log));
  }

  /** @internal A container that the Pod shows as started keeps its time. */
  protected run(
    { metadata: { uid, namespace, name }, spec, status }: Pod,
    containers: { name: string }[],
    ctx: Context,
  ): void {
    if (this.#of(ctx).pods.has(uid)) return;
    const now = new Date().toISOString();
    const shown = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
    const reportOf = ({ name }: { name: string }): ContainerReport => {
      const { running, terminated } = shown.find((container) => container.name === name)?.state ?? {};
      const startedAt = (running ?? terminated)?.startedAt ?? now;
      const runsOnce = spec.initContainers?.some((container) => container.name === name && !isSidecar(container));
      return runsOnce ? finished(name, startedAt, startedAt) : { name, state: { running: { startedAt } } };
    };
    this.#publish({ uid, namespace, name, containers: containers.map(reportOf) }, ctx);
  }

  #of({ owner }: Context): OwnerPods {
    const key = `${owner.node}/${owner.cluster}`;
    const holdings = this.#owners.get(key) ?? { pods: new Map(), watchers: new Set(), followers: new Map() };
    this.#owners.set(key, holdings);
    return holdings;
  }

  #held({ uid, name }: PodRef, ctx: Context): PodReport {
    const report = this.#of(ctx).pods.get(uid);
    if (!report) throw new ProviderError('NotFound', `pod ${name} is not here`);
    return report;
  }

  #publish(report: PodReport, ctx: Context): void {
    const { pods, watchers } = this.#of(ctx);
    pods.set(report.uid, report);
    for (const watcher of watchers) watcher(report);
  }

  #endLogs(uid: string, ctx: Context): void {
    const { followers } = this.#of(ctx);
    followers.get(uid)?.forEach((log) => log.end());
    followers.delete(uid);
  }
}

/**
 * Its memory goes with the node's process, so it takes the API server's word for the pods that ran before a restart.
 */
class RecoveringProvider extends MemoryProvider {
  override async listPods(ctx: ListContext): Promise<PodReport[]> {
    for (const { pod } of ctx.handedOver) if (pod && !hasEnded(pod)) this.run(pod, allContainers(pod), ctx);
    return super.listPods(ctx);
  }
}

/** As the provider module `memory`, it has no options. */
export const optionsSchema = z.strictObject({});

export default (): Provider => new RecoveringProvider();
