import { rmSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import type { Cause, ResolvedPod } from '../../provider/index.js';
import type { Controls } from '../control/runner-server.js';
import type { RunPlan } from '../../pod-dir/plan.js';
import { readJson, uniqueSuffix, writeOnce } from '../../pod-dir/files.js';
import { type Claim, FILES, readResolved } from '../../pod-dir/format.js';
import { mountFailure } from '../volumes/volumes.js';
import { type HostSide, assemble } from './assemble.js';
import { Inbox, type Recipient } from './inbox.js';
import { hostAddress, takenPorts } from './network.js';
import { Publisher } from './publisher.js';
import { StatusBoard } from './status-board.js';
import { type PodContext, graceOf } from './supervised-container.js';
import { SupervisedPod } from './supervised-pod.js';
import { awaitLastMoment } from './time-limit.js';

/** How often the directory is read, for an executor that cannot reach the runner. */
const POLL_MS = 2000;
/** By then the first container is being set up, and the network code can load meanwhile. */
const LISTEN_AFTER_MS = 15;
/** A pod whose containers start sooner is spared a status that says only where it is. */
const FIRST_STATUS_MS = 500;
const DEFAULT_LOG_BYTES = 10 * 1024 * 1024;

const HOST = process.env.PODFERRY_HOST || hostname();

const TIME_LIMIT: Cause = {
  reason: 'TimeLimit',
  message: 'The pod was stopped because its job was about to reach its time limit',
};

/** What the runner has once it has read its directory. */
interface Loaded {
  plan: RunPlan;
  inbox: Inbox;
  host: HostSide;
  pod: SupervisedPod;
  podIP: string;
}

/** Runs the pod of one directory, from the claim to the last status. */
export class PodRunner {
  readonly #directory: string;
  readonly #publisher: Publisher;
  readonly #board: StatusBoard;
  readonly #ended = new AbortController();
  #loaded: Loaded | undefined;
  #isWarned = false;

  constructor(directory: string) {
    this.#directory = directory;
    this.#publisher = new Publisher(directory);
    this.#board = new StatusBoard((status) =>
      this.#publisher.publish({ ...status, host: HOST, podIP: this.#loaded?.podIP }),
    );
  }

  /** Whether the runner did its work, whatever became of the pod. It throws if it cannot even claim the directory. */
  async run(): Promise<boolean> {
    const claim = JSON.stringify({ by: 'runner', id: uniqueSuffix(), host: HOST, pid: process.pid } satisfies Claim);
    if ((await writeOnce(join(this.#directory, FILES.claim), claim)) !== claim) {
      console.error('podferry: this pod has been run or withdrawn already');
      return true;
    }
    const isWell = await this.#load()
      .then((loaded) => this.#supervise(loaded))
      .then(
        () => true,
        (error: unknown) => this.crash(error),
      );
    this.#ended.abort();
    this.#removeSecrets();
    this.#board.set({ done: true });
    await this.#board.flush();
    const [isRecorded] = await Promise.all([this.#publisher.close(), this.#loaded?.host.helperShell.close()]);
    return isWell && isRecorded;
  }

  /** Something outside is ending the job. */
  terminate(signal: string): void {
    this.#fail({ reason: 'Terminated', message: `The pod's job was ended from outside, by ${signal}` });
  }

  /** The batch system says that the time limit is near. */
  warn(): void {
    const wasWarned = this.#isWarned;
    this.#isWarned = true;
    if (this.#loaded && !wasWarned) void this.#stopBeforeLimit(this.#loaded);
  }

  /** The runner itself has failed, so the pod cannot go on. */
  crash(error: unknown): false {
    console.error(`podferry: ${messageOf(error)}`);
    this.#board.fail({ reason: 'RunnerFailed', message: messageOf(error) });
    this.#loaded?.pod.kill();
    return false;
  }

  #fail(cause: Cause, graceSeconds?: number): void {
    if (this.#ended.signal.aborted) return;
    this.#board.fail(cause);
    this.#loaded?.pod.stop(graceSeconds ?? graceOf(this.#loaded.inbox.resolved));
  }

  async #stopBeforeLimit({ plan, inbox }: Loaded): Promise<void> {
    this.#fail(TIME_LIMIT, await awaitLastMoment(plan.endTimeCommand, graceOf(inbox.resolved), this.#ended.signal));
  }

  async #load(): Promise<Loaded> {
    const directory = this.#directory;
    const [resolved, plan] = await Promise.all([
      readResolved(directory),
      readJson<RunPlan>(join(directory, FILES.plan)),
    ]);
    if (!resolved || !plan) throw new Error(`${directory} lacks ${plan ? FILES.resolved : FILES.plan}`);
    const podIP = plan.address ?? (await hostAddress());
    const host = await assemble(directory, plan, resolved.pod, podIP);
    const inbox = new Inbox(directory, resolved);
    const context: PodContext = {
      get resolved() {
        return inbox.resolved;
      },
      nextUpdate: (ms, signal) => inbox.nextUpdate(ms, signal),
      podIP,
      board: this.#board,
      volumes: host.volumes,
      launcher: host.launcher,
      logs: { folder: join(directory, FILES.logs), rotateBytes: plan.logBytes ?? DEFAULT_LOG_BYTES },
      imageID: (name) => (plan.launcher.kind === 'apptainer' ? plan.launcher.images[name]?.id : undefined),
    };
    this.#loaded = { plan, inbox, host, podIP, pod: new SupervisedPod(context) };
    if (this.#board.status.failure) this.#loaded.pod.kill();
    if (this.#isWarned) void this.#stopBeforeLimit(this.#loaded);
    return this.#loaded;
  }

  async #supervise(loaded: Loaded): Promise<void> {
    const { inbox, pod, podIP } = loaded;
    const recipient: Recipient = {
      update: (resolved) => this.#project(resolved, loaded),
      stop: (graceSeconds) => pod.stop(graceSeconds),
      abandon: () => pod.kill(),
    };
    await inbox.check(recipient);
    for (const event of takenPorts(inbox.resolved.pod)) this.#board.event(event);
    const finished = pod.run();
    const controls: Controls = {
      stop: (graceSeconds) => pod.stop(graceSeconds),
      refresh: () => inbox.check(recipient),
      abandon: async () => {
        pod.kill();
        await finished;
      },
      runs: () => pod.containers.flatMap(({ run }) => run ?? []),
    };
    this.#publisher.listen(podIP, controls, LISTEN_AFTER_MS).catch((error: unknown) =>
      this.#board.event({
        type: 'Warning',
        reason: 'FailedListen',
        message: `exec, attach and port-forward will not work: ${messageOf(error)}`,
      }),
    );
    const first = setTimeout(() => this.#board.status.revision === 0 && this.#board.set({}), FIRST_STATUS_MS);
    const poll = setInterval(() => {
      if (this.#publisher.isBehind) this.#board.set({});
      void controls.refresh();
    }, POLL_MS);
    await finished.finally(() => {
      clearTimeout(first);
      clearInterval(poll);
    });
  }

  /** Without waiting in between, so that the last exit code and `done` go out as one status. */
  #removeSecrets(): void {
    try {
      rmSync(join(this.#directory, FILES.secret), { recursive: true, force: true });
    } catch (error) {
      console.error(`podferry: the executor will have to remove the pod's secrets: ${messageOf(error)}`);
    }
  }

  #project({ volumes }: ResolvedPod, { host }: Loaded): void {
    for (const volume of volumes) {
      try {
        if (volume.kind === 'files' && !this.#ended.signal.aborted) host.volumes.project(volume);
      } catch (error) {
        this.#board.event({
          type: 'Warning',
          reason: 'FailedMount',
          message: mountFailure(volume.name, messageOf(error)).message,
        });
      }
    }
  }
}
