import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cause, Context, Logger, PodReport, ResolvedPod } from 'podferry';
import { BatchProvider, type Submission } from 'podferry/runner';
import { batchOptionsOf } from '../batch-options.js';
import type { Settings } from '../options.js';
import { Slurm } from '../slurm.js';
import { quote } from '../words.js';
import { PROGRAM } from './tiny-image.js';

export const TRIAL_NAME = 'podferry-doctor';
/** The user of the second container. Below 256, so that an exit code can tell it. */
export const OTHER_USER = 77;

const LOOK_EVERY_MS = 200;
const CALL_MS = 60_000;
/** Reasons for which a pod would wait for ever, though the doctor has learnt what it wanted. */
const SETBACKS = ['SubmissionFailed', 'BatchSystemUnavailable', 'ErrImagePull', 'ImagePullBackOff'];

/** A small pod with a container that runs as root, and one that runs as another user. */
export function trialPod(image: string, annotations: Record<string, string>, gpus = {}): ResolvedPod {
  const ref = { uid: randomUUID(), namespace: TRIAL_NAME, name: TRIAL_NAME };
  const limits = { cpu: '500m', memory: '128Mi' };
  const containers = [
    { name: 'root', image, resources: { limits: { ...limits, ...gpus } } },
    { name: 'user', image, resources: { limits }, securityContext: { runAsUser: OTHER_USER } },
  ];
  return {
    ...ref,
    pod: { metadata: { ...ref, annotations }, spec: { containers, terminationGracePeriodSeconds: 1 } },
    restartPolicy: 'Never',
    initContainers: [],
    containers: containers.map(({ name }) => ({ name, image, command: [PROGRAM], args: [], env: {}, mounts: [] })),
    volumes: [],
    pullCredentials: [],
  };
}

/** How far a pod got. */
export interface TrialResult {
  report: PodReport | undefined;
  /** What it was found waiting for, in vain. */
  setback?: Partial<Cause>;
}

function setbackOf(report: PodReport | undefined): Partial<Cause> | undefined {
  const ofContainers = report?.containers.map(({ state }) => ('waiting' in state ? state.waiting : undefined)) ?? [];
  return [report?.waiting, ...ofContainers].find((cause) => SETBACKS.includes(cause?.reason ?? ''));
}

/** Its jobs run one more command just before the runner. As `pre-exec`, that would bring a login shell's PATH. */
class InspectingSlurm extends Slurm {
  readonly #script: string;

  constructor(settings: Settings, inspection: string[]) {
    super(settings);
    this.#script = `${inspection.map(quote).join(' ')} && exec "$@"`;
  }

  override submit(submission: Submission, signal: AbortSignal): Promise<string> {
    const command: Submission['command'] = (node) => ['/bin/sh', '-c', this.#script, 'sh', ...submission.command(node)];
    return super.submit({ ...submission, command }, signal);
  }
}

export interface TrialOptions {
  /** A command for the compute node. */
  inspection: string[];
  waitSeconds: number;
  logger: Logger;
}

/** The trial's milestones would bury the findings. */
const quieter = (logger: Logger): Logger => ({
  debug: (message, fields) => logger.debug(message, fields),
  info: (message, fields) => logger.debug(message, fields),
  warn: (message, fields) => logger.warn(message, fields),
  error: (message, fields) => logger.error(message, fields),
});

/** Runs the pod as the executor would, until it ends, meets a setback or runs out of time. Its job is then gone. */
export async function runTrial(
  pod: ResolvedPod,
  settings: Settings,
  { inspection, waitSeconds, logger }: TrialOptions,
): Promise<TrialResult> {
  const provider = new BatchProvider(
    new InspectingSlurm(settings, inspection),
    batchOptionsOf(settings, quieter(logger)),
  );
  const owner = { node: TRIAL_NAME, cluster: TRIAL_NAME };
  const context = (): Context => ({ owner, logger, signal: AbortSignal.timeout(CALL_MS), event: () => undefined });
  const deadline = performance.now() + waitSeconds * 1000;
  try {
    await provider.createPod(pod, context());
    for (;;) {
      const reports = await provider.listPods({ ...context(), handedOver: [] });
      const report = reports.find(({ uid }) => uid === pod.uid);
      const setback = setbackOf(report);
      if (report?.done || setback || performance.now() > deadline) return { report, setback };
      await sleep(LOOK_EVERY_MS);
    }
  } finally {
    await provider
      .deletePod(pod, context())
      .catch((error: Error) => logger.warn("cannot cancel the doctor's job", { error: error.message }));
    await provider.close();
  }
}
