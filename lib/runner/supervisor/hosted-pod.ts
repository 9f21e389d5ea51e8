import { join } from 'node:path';
import { coalesce } from '../../common/coalesce.js';
import { messageOf } from '../../common/logger.js';
import { whenAborted } from '../../common/time.js';
import { FILES } from '../../pod-dir/format.js';
import { allContainers } from '../../pod-spec/pods.js';
import type { Failure } from '../../provider/index.js';
import type { HostSide } from '../host-side.js';
import { podNetwork } from '../network/index.js';
import { HostNetwork } from '../ports/host-network.js';
import type { NetworkContext, PodNetwork } from '../ports/pod-network.js';
import { PodSockets } from '../ports/pod-sockets.js';
import { mountFailure } from '../volumes/volumes.js';
import type { ContainerRun } from './container-run.js';
import { Inbox, type PodOrders } from './inbox.js';
import { graceOf } from './pod-context.js';
import { PodLogs } from './pod-logs.js';
import { podProcesses } from './pod-processes.js';
import type { Publisher } from './publisher.js';
import type { StatusBoard } from './status-board.js';
import { type PodStorage, awaitBreach, findBreach, hasStorageLimits } from './storage-limits.js';
import { isFolderAway } from './storage-trouble.js';
import { SupervisedPod } from './supervised-pod.js';
import { awaitLastMoment } from './time-limit.js';

/** How often the directory is read, for an executor that cannot reach the runner. */
const POLL_MS = 2000;
/** A pod whose containers start sooner is spared a status that says only where it is. */
const FIRST_STATUS_MS = 3000;
/** What a kubelet gives a pod that it evicts for its use of storage. */
const EVICTION_GRACE_SECONDS = 1;

const TIME_LIMIT: Failure = {
  reason: 'TimeLimit',
  message: 'The pod was stopped because its job was about to reach its time limit',
  disruption: true,
};

/** What the runner has once it has read its directory and prepared its host. */
export interface HostedPodParts {
  directory: string;
  orders: PodOrders;
  hostAddress: string;
  host: HostSide;
  board: StatusBoard;
  publisher: Publisher;
  /** The executor has removed the directory. */
  onAbandon(): void;
}

/** A pod on this host: it joins the containers to their network, their limits and the executor's requests. */
export class HostedPod {
  readonly logs: PodLogs;
  readonly #parts: HostedPodParts;
  readonly #board: StatusBoard;
  readonly #inbox: Inbox;
  readonly #network: PodNetwork;
  readonly #containers: SupervisedPod;
  readonly #stopping = new AbortController();
  readonly #ended = new AbortController();

  constructor(parts: HostedPodParts) {
    const { directory, orders, board, host } = parts;
    this.#parts = parts;
    this.#board = board;
    this.logs = new PodLogs(
      join(directory, FILES.logs),
      allContainers(orders.resolved.pod).length,
      orders.plan.logBytes,
    );
    this.#inbox = new Inbox(directory, orders, {
      update: () => this.#update(),
      stop: (graceSeconds) => this.stop(graceSeconds),
    });
    const context = this.#networkContext();
    this.#network = podNetwork(context, new HostNetwork(context));
    this.#containers = new SupervisedPod({
      inbox: this.#inbox,
      board,
      network: this.#network,
      volumes: host.volumes,
      launcher: host.launcher,
      logs: this.logs,
      // One look at a time, so that a disk that hangs keeps one thread.
      isFolderAway: coalesce(() => isFolderAway(directory)),
    });
  }

  get podIP(): string | undefined {
    return this.#network.address;
  }

  /** Settles when no container runs and none will. */
  async run(): Promise<void> {
    const first = setTimeout(() => {
      if (this.#board.status.revision === 0) this.#board.set({});
    }, FIRST_STATUS_MS);
    const poll = setInterval(() => void this.#inbox.check(), POLL_MS);
    try {
      await this.#inbox.check();
      this.#listen();
      await this.#openNetwork();
      await this.#runWithinLimits();
    } finally {
      clearTimeout(first);
      clearInterval(poll);
      this.#ended.abort();
      await this.#network.close();
    }
  }

  stop(graceSeconds = graceOf(this.#inbox.orders.resolved)): void {
    this.#stopping.abort();
    this.#containers.stop(graceSeconds);
  }

  kill(): void {
    this.#stopping.abort();
    this.#containers.kill();
  }

  /** A pod that is ending by itself when the time comes is only hurried: its work is done. */
  async stopBeforeTimeLimit(): Promise<void> {
    const { plan, resolved } = this.#inbox.orders;
    const graceSeconds = await awaitLastMoment(plan.endTimeCommand, graceOf(resolved), this.#ended.signal);
    if (this.#containers.isStopping) this.stop(graceSeconds);
    else this.#fail(TIME_LIMIT, graceSeconds);
  }

  /** Removes all that the pod had on this host. */
  close(): Promise<void> {
    return this.#parts.host.close();
  }

  #fail(failure: Failure, graceSeconds?: number): void {
    this.#board.fail(failure);
    this.stop(graceSeconds);
  }

  #runs(): ContainerRun[] {
    return this.#containers.containers.flatMap(({ run }) => run ?? []);
  }

  #networkContext(): NetworkContext {
    const { directory, orders, hostAddress, host, board } = this.#parts;
    return {
      plan: orders.plan,
      resolved: orders.resolved,
      directory,
      hostAddress,
      asOwner: host.asOwner,
      sockets: new PodSockets(() => podProcesses(this.#runs()), host.asOwner),
      waiting: (waiting) => board.set({ waiting }),
      event: (event) => board.event(event),
      fail: (failure) => this.#fail(failure),
      wantStream: () => board.set({ wantsNetwork: true }),
    };
  }

  #listen(): void {
    const listening = this.#parts.publisher.listen(this.#parts.hostAddress, {
      network: this.#network,
      runs: () => this.#runs(),
      stop: (graceSeconds) => this.stop(graceSeconds),
      refresh: this.#inbox.check,
      abandon: () => {
        this.#parts.onAbandon();
        return whenAborted(this.#ended.signal);
      },
    });
    listening.catch((error: unknown) => {
      const message = `exec, attach and port-forward will not work: ${messageOf(error)}`;
      this.#board.event({ type: 'Warning', reason: 'FailedListen', message });
    });
  }

  async #openNetwork(): Promise<void> {
    const { signal } = this.#stopping;
    await this.#network.open(signal).catch((error: unknown) => {
      if (!signal.aborted) this.#fail({ reason: 'NetworkUnavailable', message: messageOf(error) });
    });
    const { address, enter } = this.#network;
    if (address !== undefined) this.#parts.host.useNetwork({ ...enter, podIP: address });
    if (this.#board.status.waiting) this.#board.set({ waiting: undefined });
  }

  async #runWithinLimits(): Promise<void> {
    const { resolved } = this.#inbox.orders;
    const storage = this.#storage();
    if (!hasStorageLimits(resolved, storage)) return this.#containers.run();
    void awaitBreach(resolved, storage, this.#ended.signal).then((message) => {
      if (message === undefined || this.#containers.isStopping) return;
      this.#fail({ reason: 'Evicted', message }, EVICTION_GRACE_SECONDS);
    });
    await this.#containers.run();
    // Work that has finished is not failed afterwards, but its owner should know that it was luck.
    const message = this.#stopping.signal.aborted ? undefined : await findBreach(resolved, storage);
    if (message !== undefined) this.#board.event({ type: 'Warning', reason: 'EphemeralStorageExceeded', message });
  }

  #storage(): PodStorage {
    const { asOwner, volumes } = this.#parts.host;
    return {
      asOwner,
      logBytes: (name) => this.logs.bytesOf(name),
      emptyDir: (volume) => volumes.emptyDirPath(volume),
      writableLayer: (name) => this.#containers.containers.find(({ spec }) => spec.name === name)?.writableLayer,
    };
  }

  #update(): void {
    if (this.#ended.signal.aborted) return;
    for (const volume of this.#inbox.orders.resolved.volumes) {
      try {
        if (volume.kind === 'files') this.#parts.host.volumes.project(volume);
      } catch (error) {
        const { message } = mountFailure(volume.name, messageOf(error));
        this.#board.event({ type: 'Warning', reason: 'FailedMount', message });
      }
    }
    this.#containers.update();
  }
}
