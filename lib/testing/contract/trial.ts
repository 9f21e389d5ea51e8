import { randomUUID } from 'node:crypto';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { DEFAULT_FEATURES } from '../../pod-spec/admission.js';
import { messageOf, silentLogger } from '../../common/logger.js';
import { checkReport } from '../../common/reports.js';
import { refOf } from '../../pod-spec/pods.js';
import { pause, withDeadline } from '../../common/time.js';
import {
  type ContainerState,
  type Context,
  type Feature,
  hasCode,
  type Owner,
  type PodReport,
  type Provider,
  type ResolvedPod,
  type Termination,
} from '../../provider/index.js';
import type { ContractOptions } from './options.js';
import { IDLE, type Sample, samplePod } from './sample-pod.js';

const POLL_MS = 100;
/** Long enough for what must not happen to show, and for a time in whole seconds to differ. */
const SETTLE_MS = 1100;

export type TrialSettings = Required<Pick<ContractOptions, 'image' | 'runsCommands' | 'timeoutSeconds'>> &
  Pick<ContractOptions, 'sharedDir'>;

/** One rule of the contract. */
export interface ContractCase {
  title: string;
  /** Whether it makes sense only if commands really run. */
  needsCommands?: boolean;
  run(trial: Trial): Promise<void>;
}

export function check(holds: unknown, fault: string): asserts holds {
  if (!holds) throw new Error(fault);
}

export const settle = (): Promise<void> => pause(SETTLE_MS);
export const stateOf = (report: PodReport | undefined): ContainerState | undefined =>
  report?.containers.find(({ name }) => name === 'main')?.state;
export const isRunning = (report: PodReport | undefined): boolean => 'running' in (stateOf(report) ?? {});

/** One case's dealings with a provider, as a node of its own. */
export class Trial {
  readonly #makeProvider: () => Provider | Promise<Provider>;
  readonly owner: Owner = { node: `contract-${randomUUID().slice(0, 8)}`, cluster: randomUUID() };
  readonly #made = new Set<ResolvedPod>();
  readonly #handedOver = new Set<ResolvedPod>();
  readonly #atEnd: (() => Promise<unknown>)[] = [];
  readonly #over = new AbortController();

  constructor(
    public provider: Provider,
    makeProvider: () => Provider | Promise<Provider>,
    readonly settings: TrialSettings,
  ) {
    this.#makeProvider = makeProvider;
  }

  /** For a call that stays open. By default it is aborted when the case ends. */
  context(signal: AbortSignal = this.#over.signal, owner = this.owner): Context {
    return { signal, owner, logger: silentLogger, event: () => undefined };
  }

  /** Makes a call as the library does: with a deadline, and with a signal that aborts once the call has returned. */
  async call<T>(method: string, work: (ctx: Context) => Promise<T> | undefined, owner = this.owner): Promise<T> {
    const calling = new AbortController();
    try {
      return await this.inTime(method, work(this.context(calling.signal, owner)) as Promise<T>);
    } finally {
      calling.abort();
    }
  }

  inTime<T>(what: string, work: Promise<T>): Promise<T> {
    return withDeadline(this.settings.timeoutSeconds * 1000, undefined, () => work).catch((error: unknown) => {
      throw new Error(`${what} failed: ${messageOf(error)}`, { cause: error });
    });
  }

  async until<T>(fault: () => string, look: () => T | Promise<T>): Promise<NonNullable<T>> {
    const { timeoutSeconds } = this.settings;
    for (const deadline = Date.now() + timeoutSeconds * 1000; Date.now() < deadline; await pause(POLL_MS)) {
      const found = await look();
      if (found) return found;
    }
    throw new Error(`after ${timeoutSeconds} s, ${fault()}`);
  }

  async hasFeature(feature: Feature): Promise<boolean> {
    const declared = await this.call('features', async (ctx) => this.provider.features?.(ctx)).catch(
      (error: unknown) => {
        if (!hasCode(error, 'NotSupported')) throw error;
      },
    );
    return (declared ?? DEFAULT_FEATURES).includes(feature);
  }

  /** A new pod. With `sharedDir` it leaves a mark there at each start, and while it idles. */
  async pod(sample: Sample = {}): Promise<ResolvedPod> {
    const { sharedDir, image } = this.settings;
    const traced = { ...sample };
    if (sharedDir !== undefined) {
      const trace = join(sharedDir, randomUUID());
      traced.script = `printf . >> "$STARTS"; ${sample.script ?? IDLE}`;
      traced.env = { ...sample.env, STARTS: `${trace}.starts`, PULSE: `${trace}.pulse` };
      const volume = { kind: 'hostPath', name: 'shared', path: sharedDir, type: 'Directory' } as const;
      if (await this.hasFeature('hostPath')) traced.volumes = { ...sample.volumes, [sharedDir]: volume };
    }
    const pod = samplePod(image, traced);
    this.#made.add(pod);
    return pod;
  }

  /** How many marks the pod has left, or undefined without `sharedDir`. */
  async marks(pod: ResolvedPod, kind: 'STARTS' | 'PULSE'): Promise<number | undefined> {
    const file = pod.containers[0]?.env[kind];
    return file === undefined
      ? undefined
      : readFile(file).then(
          ({ length }) => length,
          () => 0,
        );
  }

  /** `Waiting` is retried, as the library does. */
  async callPatiently<T>(method: string, work: (ctx: Context) => Promise<T> | undefined): Promise<T> {
    let waiting: unknown;
    const attempt = async (): Promise<{ result: T } | undefined> => {
      try {
        return { result: await this.call(method, work) };
      } catch (error) {
        if (!hasCode(error, 'Waiting')) throw error;
        waiting = error;
        return undefined;
      }
    };
    return (await this.until(() => messageOf(waiting), attempt)).result;
  }

  /** Adds to what is done when the case ends, once its pods are deleted. */
  atEnd(step: () => Promise<unknown>): void {
    this.#atEnd.push(step);
  }

  async create(pod: ResolvedPod): Promise<void> {
    this.#handedOver.add(pod);
    await this.callPatiently('createPod', (ctx) => this.provider.createPod(structuredClone(pod), ctx));
  }

  createOnce(pod: ResolvedPod): Promise<void> {
    return this.call('createPod', (ctx) => this.provider.createPod(structuredClone(pod), ctx));
  }

  async delete(pod: ResolvedPod, owner = this.owner): Promise<void> {
    await this.call('deletePod', (ctx) => this.provider.deletePod(refOf(pod.pod), ctx), owner);
    if (owner === this.owner) this.#handedOver.delete(pod);
  }

  async list(owner = this.owner): Promise<PodReport[]> {
    const handedOver = owner === this.owner ? [...this.#handedOver].map(({ pod }) => refOf(pod)) : [];
    const given = await this.call('listPods', (ctx) => this.provider.listPods({ ...ctx, handedOver }), owner);
    const shape = 'listPods must give an array of reports';
    check(Array.isArray(given), shape);
    const reports = given.map((report) => this.checked(report, shape));
    check(
      new Set(reports.map(({ uid }) => uid)).size === reports.length,
      'listPods gave one UID twice: createPod must do nothing for a UID that it holds',
    );
    return reports;
  }

  /** Holds a report to the very check that a node makes. */
  checked(value: unknown, rule: string): PodReport {
    const { report, problem } = checkReport(value, (uid) => [...this.#made].find((pod) => pod.uid === uid)?.pod);
    check(report && problem === undefined, `${rule}, but ${problem}`);
    return report;
  }

  async report({ uid }: ResolvedPod): Promise<PodReport | undefined> {
    return (await this.list()).find((report) => report.uid === uid);
  }

  /** Waits until `look` finds something in the pod's report. */
  reported<T>(pod: ResolvedPod, fault: string, look: (report: PodReport | undefined) => T): Promise<NonNullable<T>> {
    let last: PodReport | undefined;
    return this.until(
      () => `${fault}. listPods says: ${last ? JSON.stringify(last) : 'nothing of it'}`,
      async () => {
        last = await this.report(pod);
        return look(last);
      },
    );
  }

  async running(pod: ResolvedPod): Promise<PodReport> {
    const fault =
      'the container is not running. A pod must outlive ctx.signal, ' +
      'and be listed with { name, state: { running } } for each container';
    const report = await this.reported(pod, fault, (seen) => (isRunning(seen) ? seen : undefined));
    await this.until(
      () => 'the pod has not written to sharedDir: check that pods can',
      async () => (await this.marks(pod, 'STARTS')) !== 0,
    );
    return report;
  }

  ended(pod: ResolvedPod, fault: string): Promise<Termination> {
    return this.reported(
      pod,
      `${fault}. An ended pod stays listed, with { terminated: { exitCode } }, until deletePod`,
      (report) => {
        const state = stateOf(report);
        return state && 'terminated' in state ? state.terminated : undefined;
      },
    );
  }

  /** Creates a pod and waits until it runs. */
  async start(sample?: Sample): Promise<ResolvedPod> {
    const pod = await this.pod(sample);
    await this.create(pod);
    await this.running(pod);
    return pod;
  }

  /** As when the node or the executor is started again. */
  async restart(): Promise<void> {
    await this.call('close', () => this.provider.close?.());
    this.provider = await this.#makeProvider();
  }

  /** A faulty provider may fail here too, which must not hide the case's own message. */
  async cleanUp(): Promise<void> {
    this.#over.abort();
    await Promise.allSettled(
      [...this.#made].map(async (pod) => {
        await this.delete(pod);
        const { STARTS, PULSE } = pod.containers[0]?.env ?? {};
        for (const file of [STARTS, PULSE]) if (file !== undefined) await rm(file, { force: true });
      }),
    );
    for (const step of this.#atEnd) await step().catch(() => undefined);
    await Promise.allSettled([this.call('close', () => this.provider.close?.())]);
  }
}
