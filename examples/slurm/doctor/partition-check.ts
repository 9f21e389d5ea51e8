import { copyFile, mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Finding, Logger, PodReport } from 'podferry';
import { programOf } from '../commands.js';
import { mergeFlags, valueOf } from '../flags.js';
import type { ComputeNode, Settings } from '../options.js';
import { computeNodeOf, flavorFlags, namespaceFlags } from '../placement.js';
import { OLD_RUNTIME, RUNTIMES_THAT_WORK } from '../runtime-version.js';
import { fixForStart, fixForSubmission, USER_NAMESPACES_FIX } from './fixes.js';
import type { NodeCheck } from './node-check.js';
import { hasProgramFor, withTinyImage, writeTinyImage } from './tiny-image.js';
import { OTHER_USER, runTrial, type TrialResult, TRIAL_NAME, trialPod } from './trial-pod.js';

const NODE_CHECK = new URL('node-check.js', import.meta.url);
const RUNNER = new URL('../../../lib/runner/runner.cjs', import.meta.url);
const JOB = 'a short job on a compute node';
const CONVERSION = 'image conversion';
const CONVERSION_FIX =
  'Set `apptainer` to its path on this host. Where only compute nodes have it, or this host limits memory, ' +
  'set `images.convertInJob`.';
const JOB_FIX =
  'Check `node` and `prologue`. Compute nodes must have Node, and mount `directory`, writable, under the same path.';

/** One visit to a partition, or without one to where pods go by default. */
export interface PartitionVisit {
  partition: string | undefined;
  /** A new folder inside the shared one, for all that the visit writes. */
  folder: string;
  apiServer: string | undefined;
  waitSeconds: number;
  logger: Logger;
}

/** The site's settings, made to keep the trial apart from real pods, and to send it to the partition. */
function trialSettings(settings: Settings, { partition, folder }: PartitionVisit): Settings {
  const rule = settings.namespaces['*'];
  return {
    ...settings,
    directory: join(folder, 'store'),
    volumesDirectory: undefined,
    pollSeconds: settings.pollSeconds ?? 10,
    namespaces: { '*': { flags: [], ...rule, partition: partition ?? rule?.partition } },
    images: { ...settings.images, aliases: {}, prefix: undefined, directory: undefined, allowedRegistries: undefined },
  };
}

function computeNodeFor(settings: Settings): ComputeNode {
  const flavor = settings.flavors[settings.defaultFlavor ?? ''] ?? {};
  const flags = mergeFlags(flavorFlags(settings.defaults), flavorFlags(flavor), namespaceFlags(TRIAL_NAME, settings));
  return computeNodeOf(valueOf(flags, 'partition'), settings);
}

function jobFinding({ report, setback }: TrialResult, waitSeconds: number): Finding {
  const failed = (detail: string, fix: string): Finding => ({ check: JOB, ok: false, detail, fix });
  const refusal = setback ?? (report?.failure?.reason === 'SubmissionRejected' ? report.failure : undefined);
  if (refusal) return failed(refusal.message ?? '', fixForSubmission(refusal.message ?? ''));
  if (!report?.done) {
    const detail = `it had not run after ${waitSeconds} s. ${report?.waiting?.message ?? ''}`.trim();
    return failed(detail, 'If the queue is only busy, give the doctor longer with --wait SECONDS.');
  }
  if (!report.failure) return { check: JOB, ok: true, detail: `${report.id} ran on ${report.host}` };
  const { reason, message = reason } = report.failure;
  return failed(message, reason === 'RunnerFailed' ? fixForStart(message) : JOB_FIX);
}

function startFinding(report: PodReport, container: string, user: number): Finding[] {
  const state = report.containers.find(({ name }) => name === container)?.state;
  if (!state || !('terminated' in state)) return [];
  const { exitCode, reason, message } = state.terminated;
  const check = `a container as ${container === 'root' ? 'root' : 'another user'} on a compute node`;
  if (reason !== 'StartError' && exitCode === user % 256) return [{ check, ok: true, detail: `ran as user ${user}` }];
  const detail = message ?? `it should have run as user ${user}, but ended with the code ${exitCode}`;
  return [{ check, ok: false, detail, fix: fixForStart(detail) }];
}

/** Runs a pod there as the executor would. Its job first looks at the compute node, so that it queues only once. */
export async function checkPartition(site: Settings, visit: PartitionVisit): Promise<Finding[]> {
  const { folder, apiServer, waitSeconds, logger } = visit;
  const settings = trialSettings(site, visit);
  const node = computeNodeFor(settings);
  const architecture = node.architecture ?? settings.images.architecture ?? process.arch.replace('x64', 'amd64');
  const program = join(folder, 'node-check.mjs');
  const runner = join(folder, 'runner.cjs');
  const resultFile = join(folder, 'findings.json');
  await mkdir(folder);
  await copyFile(NODE_CHECK, program);
  await copyFile(RUNNER, runner);

  const nodeCheck: NodeCheck = {
    resultFile,
    runner,
    apptainer: node.apptainer ?? 'apptainer',
    scratch: node.scratch,
    countsScratchAsMemory: node.scratchOption === 'mem',
    mountsSif: settings.images.format === 'sif',
    architecture,
    srun: Object.keys(settings.pools).length > 0 ? programOf('srun', settings) : undefined,
    apiServer,
    oldRuntime: OLD_RUNTIME.source,
    runtimeFix: `Set \`apptainer\` to ${RUNTIMES_THAT_WORK}, or load its module in \`prologue\`.`,
    userNamespacesFix: USER_NAMESPACES_FIX,
  };
  const inspection = [node.node ?? process.execPath, program, JSON.stringify(nodeCheck)];
  // A short job gets through the queue sooner.
  const annotations = { 'slurm-job.vk.io/flags': '--time=5' };
  const tryImage = (image: string, own: Settings): Promise<TrialResult> =>
    runTrial(trialPod(image, annotations), own, { inspection, waitSeconds, logger });

  const findings: Finding[] = [];
  let trial = await withTinyImage(architecture, (reference) => tryImage(reference, settings));
  if (trial.setback?.reason?.includes('ImagePull')) {
    findings.push({ check: CONVERSION, ok: false, detail: trial.setback.message ?? '', fix: CONVERSION_FIX });
    const path = join(folder, 'image');
    await writeTinyImage(path, architecture);
    trial = await tryImage('tiny', { ...settings, images: { ...settings.images, aliases: { tiny: { path } } } });
  } else if (trial.report?.id !== undefined) {
    findings.push({
      check: CONVERSION,
      ok: true,
      detail: `made a ${settings.images.format} image for ${architecture}`,
    });
  }
  findings.push(jobFinding(trial, waitSeconds));
  findings.push(...(JSON.parse(await readFile(resultFile, 'utf8').catch(() => '[]')) as Finding[]));

  if (!hasProgramFor(architecture)) {
    logger.warn('the start of a container is not checked, since the doctor has no program for it', { architecture });
  } else if (trial.report) {
    const root = settings.mappedRoot ? 0 : (process.getuid?.() ?? 0);
    findings.push(...startFinding(trial.report, 'root', root), ...startFinding(trial.report, 'user', OTHER_USER));
  }
  const suffix = visit.partition === undefined ? '' : ` of ${visit.partition}`;
  return findings.map((finding) => ({ ...finding, check: finding.check + suffix }));
}
