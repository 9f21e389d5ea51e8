import { rename, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Duplex, Readable } from 'node:stream';
import { withDeadline } from '../../common/time.js';
import { ifAbsent, ifDamaged, readText, uniqueSuffix, writeAtomically, writeOnce } from '../../pod-dir/files.js';
import {
  type RunClaim,
  fileName,
  FILES,
  type PodRecord,
  readFresh,
  readRecord,
  readResolved,
  type RunnerStatus,
  type StopRequest,
  writeUpdate,
} from '../../pod-dir/format.js';
import { openLog } from '../../pod-dir/logs/reader.js';
import { lookInStore, requireStore } from '../../pod-dir/marker.js';
import type { RunPlan } from '../../pod-dir/plan.js';
import { removeTree } from '../../pod-dir/remove-tree.js';
import {
  type ContainerStats,
  type LogOptions,
  type PodUpdate,
  ProviderError,
  type ResolvedPod,
  type Streams,
} from '../../provider/index.js';
import { RunnerClient } from '../control/runner-client.js';
import { INSTALLED_RUNNER, type RunnerCopy } from './runner-copy.js';
import type { StoreIdentity } from './store-identity.js';

/** What the directories of one store share. */
export interface StoreShare {
  identity: StoreIdentity;
  runner: RunnerCopy;
  /** By UID: statuses that a runner sent but could not write, as on a full disk. */
  unsaved: Map<string, RunnerStatus>;
}

/** How long a removal waits to learn where the runner is. One that is not told finds its directory gone. */
const RUNNER_LOOKUP_MS = 2000;

const ignore = (): undefined => undefined;

/** The executor's handle on one pod. Get it from a `PodStore`. */
export class PodDirectory {
  readonly path: string;
  readonly #store: StoreShare;

  constructor(path: string, store: StoreShare) {
    this.path = path;
    this.#store = store;
  }

  get wasAwayLately(): boolean {
    return this.#store.identity.wasAwayLately;
  }

  /** A file that exists until the pod can no longer run. It keeps the pod's images and volumes. */
  get holder(): string {
    return join(this.path, FILES.key);
  }

  requireStore(): Promise<void> {
    return requireStore(dirname(this.path), this.#store.identity.id);
  }

  /** Gives what `look` finds. `undefined` can be believed: it throws if the store may just be away. */
  confirm<T>(look: () => Promise<T | undefined>): Promise<T | undefined> {
    return lookInStore(dirname(this.path), this.#store.identity.id, look);
  }

  async exists(): Promise<boolean> {
    return (await this.confirm(() => stat(this.path).catch(ifAbsent))) !== undefined;
  }

  /** Which pod this is. Throws if its format is newer than this library's. */
  record(): Promise<PodRecord | undefined> {
    return readRecord(this.path);
  }

  /** The pod with all updates so far, or `undefined` once it has ended and its secrets are removed. */
  resolved(): Promise<ResolvedPod | undefined> {
    return this.confirm(() => readResolved(this.path));
  }

  plan(): Promise<RunPlan | undefined> {
    return this.confirm(() => readFresh<RunPlan>(this.path, FILES.plan));
  }

  /** Says how to run the pod. Call it before the runner starts, and again when an image has changed. */
  writePlan(plan: RunPlan): Promise<void> {
    return writeAtomically(join(this.path, FILES.plan), JSON.stringify(plan), { sync: true });
  }

  /** The path of the store's own copy of the runner. */
  storedRunner(): Promise<string> {
    return this.#store.runner.ensure();
  }

  /**
   * The command that runs the pod; however often it is started, the pod runs once. It exits 0 unless the runner fails.
   * SIGURG (the time limit is near) and SIGTERM (the job is being ended) stop the pod gracefully, with a `failure`.
   * `PODFERRY_HOST` in its env is the host's name to report, where the batch system has a name of its own for it.
   */
  runnerCommand(node: string = process.execPath, runner = INSTALLED_RUNNER): [string, ...string[]] {
    return [node, runner, this.path];
  }

  /** Who has the right to run the pod, if anyone has yet. A damaged claim may be a runner's. */
  claimant(): Promise<RunClaim | undefined> {
    return readFresh<RunClaim>(this.path, FILES.claim).catch(
      (error: unknown): RunClaim => ifDamaged(error) ?? { by: 'runner', id: '' },
    );
  }

  /** Makes sure that no runner starts from now on. False means that one has started already. */
  async preventStart(): Promise<boolean> {
    const own: RunClaim = { by: 'executor', id: uniqueSuffix() };
    const winner = await this.confirm(async () => {
      const earlier = await this.claimant();
      if (!earlier) await writeOnce(join(this.path, FILES.claim), JSON.stringify(own)).catch(ifAbsent);
      return earlier ?? this.claimant();
    });
    return winner?.by !== 'runner';
  }

  /** The runner's latest word, or `undefined` before its first. One that was killed never says `done`. */
  async status(): Promise<RunnerStatus | undefined> {
    const sent = this.#store.unsaved.get(basename(this.path));
    const stored = await readFresh<RunnerStatus>(this.path, FILES.status).catch((error: unknown) => {
      if (!sent) throw error;
      return undefined;
    });
    return sent && sent.revision > (stored?.revision ?? 0) ? sent : stored;
  }

  /** Stores changed volumes and containers, and tells the runner. It does nothing once the pod has ended. */
  async update(update: PodUpdate): Promise<void> {
    await this.#change(() => writeUpdate(this.path, update));
    await this.refresh().catch(ignore);
  }

  /** Has the runner read its directory now. Throws unless it answers. */
  async refresh(): Promise<void> {
    await (await this.#runner()).refresh();
  }

  /**
   * Has the runner end the pod gracefully; one that starts later starts no container.
   * A repeat can only bring the deadline forward.
   */
  async stop(graceSeconds: number): Promise<void> {
    const failure = await this.#change(() => this.#recordStop(graceSeconds)).then(ignore, (error: Error) => error);
    // Either way is enough: the disk may be full, or the runner out of reach.
    try {
      await (await this.#runner()).stop(graceSeconds);
    } catch {
      if (failure) throw failure;
    }
  }

  /** A container's log. Following ends with that run, or once the pod's secrets are removed. */
  logs(container: string, options: LogOptions): Promise<Readable> {
    const isRunning = async (): Promise<boolean> => {
      const status = await this.confirm(() => this.status());
      const report = status?.containers.find(({ name }) => name === container);
      const isThatRun = report && 'running' in report.state && (report.restartCount ?? 0) === options.attempt;
      return isThatRun === true && (await this.#key()) !== undefined;
    };
    return openLog(join(this.path, FILES.logs, fileName(container)), options, isRunning);
  }

  /** As `Provider.exec`. */
  async exec(container: string, command: string[], streams: Streams, signal: AbortSignal): Promise<number> {
    return (await this.#runner()).exec(container, command, streams, signal);
  }

  /** As `Provider.attach`. */
  async attach(container: string, streams: Streams, signal: AbortSignal): Promise<void> {
    return (await this.#runner()).attach(container, streams, signal);
  }

  /** As `Provider.portForward`. */
  async portForward(port: number): Promise<Duplex> {
    return (await this.#runner()).portForward(port);
  }

  /** As `Provider.podNetwork`. */
  async network(): Promise<Duplex> {
    return (await this.#runner()).network();
  }

  /** Measures the running containers. Throws `NotFound` if the pod is not running. */
  async stats(): Promise<ContainerStats[]> {
    return (await this.#runner()).stats();
  }

  /** Removes what the runner removes as it ends. Call it once the pod is over, in case the runner did not. */
  async removeSecrets(): Promise<void> {
    await removeTree(join(this.path, FILES.secret));
    await this.requireStore();
  }

  /** Removes the directory, if it exists. A runner that still lives kills its containers and exits. */
  async remove(): Promise<void> {
    const runner = await withDeadline(RUNNER_LOOKUP_MS, undefined, () => this.#runner()).catch(ignore);
    const old = join(dirname(this.path), `.old-${uniqueSuffix()}`);
    await this.#change(() => rename(this.path, old));
    this.#store.unsaved.delete(basename(this.path));
    await runner?.abandon().catch(ignore);
    await removeTree(old);
  }

  /** A change is needless if what it would change is really gone. */
  async #change(work: () => Promise<void>): Promise<void> {
    await this.confirm(() => work().then(() => true, ifAbsent));
  }

  async #recordStop(graceSeconds: number): Promise<void> {
    const request: StopRequest = { graceSeconds, deadlineMs: Date.now() + graceSeconds * 1000 };
    const earlier = await readFresh<StopRequest>(this.path, FILES.stop).catch(ifDamaged);
    if (earlier && earlier.deadlineMs <= request.deadlineMs) return;
    await writeAtomically(join(this.path, FILES.stop), JSON.stringify(request), { sync: true });
  }

  #key(): Promise<string | undefined> {
    return this.confirm(() => readText(this.holder));
  }

  async #runner(): Promise<RunnerClient> {
    const status = await this.status();
    const endpoint = status?.done ? undefined : status?.endpoint;
    const key = endpoint && (await this.#key());
    if (!endpoint || key === undefined) throw new ProviderError('NotFound', 'the pod is not running');
    return new RunnerClient(endpoint, key);
  }
}
