import axios, { type AxiosRequestConfig, type AxiosResponse } from 'axios';
import pRetry from 'p-retry';
import {
  type ContainerState,
  type Context,
  parseOptions,
  type PodReport,
  type Provider,
  ProviderError,
  type ResolvedPod,
  servePlainLog,
} from 'podferry';
import { z } from 'zod';

/*
 * A provider for a job service with these routes, under /queues/QUEUE:
 *
 *   PUT    /jobs/ID               makes the job, unless one has that id; 422 if it can never run
 *   GET    /jobs and /jobs/ID     all jobs, ended ones too, and one job
 *   GET    /jobs/ID/log?offset=N  its output from that byte on
 *   DELETE /jobs/ID               ends the job and forgets it
 */

/** The settings of this provider. */
export const optionsSchema = z.strictObject({
  /** Where the job service is. */
  url: z.url({ protocol: /^https?$/ }),
  /** Its bearer token. */
  token: z.string().min(1),
  /** How often a call is repeated before the node hears of the failure. */
  retries: z.int().min(0).default(3),
});

const jobSchema = z.object({
  id: z.string(),
  labels: z.object({ namespace: z.string(), pod: z.string(), container: z.string() }),
  state: z.string(),
  exitCode: z.int().nullish(),
  /** Set when the service itself ended the job. */
  error: z.string().nullish(),
});
type Job = z.output<typeof jobSchema>;

function jobOf({ namespace, name, containers }: ResolvedPod): object {
  const [container, ...others] = containers;
  if (!container || others.length > 0) throw new ProviderError('Rejected', 'a job has exactly one container');
  const { image, command, args, env, workingDir } = container;
  return { image, command, args, env, workingDir, labels: { namespace, pod: name, container: container.name } };
}

function reportOf({ id, labels, state, exitCode, error }: Job): PodReport {
  const report = { uid: id, namespace: labels.namespace, name: labels.pod, id: `job ${id}`, containers: [] };
  const inState = (state: ContainerState): PodReport => ({
    ...report,
    containers: [{ name: labels.container, state }],
  });
  if (state === 'queued') return { ...report, waiting: { reason: 'Queued', message: 'The job waits in its queue' } };
  if (state === 'running') return inState({ running: {} });
  if (state === 'ended' && error) return { ...report, failure: { reason: 'JobFailed', message: error } };
  if (state === 'ended' && typeof exitCode === 'number') return inState({ terminated: { exitCode } });
  // A state that this code does not know is no reason to end a pod.
  return { ...report, unknown: true };
}

/** Runs each pod as one job of a REST service. */
export default function createProvider(options: z.input<typeof optionsSchema>): Provider {
  const { url, token, retries } = parseOptions(optionsSchema, options, 'the REST provider');
  const headers = { Authorization: `Bearer ${token}` };
  const http = axios.create({ baseURL: url, headers, timeout: 30_000, maxRedirects: 0, validateStatus: null });
  const creates = new Map<string, Promise<unknown>>();

  /** Repeats a call while the service is away or busy. Throws unless it succeeds or has an `expected` status. */
  async function call(ctx: Context, request: AxiosRequestConfig, ...expected: number[]): Promise<AxiosResponse> {
    const { owner, signal } = ctx;
    const path = `/queues/${encodeURIComponent(`${owner.node}@${owner.cluster}`)}${request.url}`;
    const failure = (status: number): Error => new Error(`the job service answered ${status} to ${request.url}`);
    const attempt = async (): Promise<AxiosResponse> => {
      const reply = await http.request({ ...request, url: path, signal }).catch((error: Error) => {
        // axios's own error holds the request, and so the token and the pod's secrets.
        throw new Error(`cannot reach the job service: ${error.message}`);
      });
      if (reply.status === 429 || reply.status >= 500) throw failure(reply.status);
      return reply;
    };
    const reply = await pRetry(attempt, { retries, minTimeout: 100, randomize: true, signal });
    if (reply.status >= 300 && !expected.includes(reply.status)) throw failure(reply.status);
    return reply;
  }

  async function find(ctx: Context, request: AxiosRequestConfig): Promise<unknown> {
    const reply = await call(ctx, request, 404);
    if (reply.status === 404) throw new ProviderError('NotFound', 'the job service has no such job');
    return reply.data;
  }

  return {
    // No volumes and no init containers: the node refuses pods that need them.
    features: async () => [],

    // The pod's UID is the job's id, so a repeated call makes no second job.
    async createPod(pod, ctx) {
      const creating = call(ctx, { method: 'PUT', url: `/jobs/${pod.uid}`, data: jobOf(pod) }, 422);
      const all = Promise.allSettled([creates.get(pod.uid), creating]);
      creates.set(pod.uid, all);
      void all.then(() => creates.get(pod.uid) === all && creates.delete(pod.uid));
      const reply = await creating;
      if (reply.status !== 422) return;
      const { message } = z.object({ message: z.string() }).catch({ message: 'no reason given' }).parse(reply.data);
      throw new ProviderError('Rejected', `the job service refused the job: ${message}`, { reason: 'JobRejected' });
    },

    async deletePod({ uid }, ctx) {
      // A create that is still under way would bring the job back.
      await creates.get(uid);
      await call(ctx, { method: 'DELETE', url: `/jobs/${uid}` }, 404);
    },

    // A reply of any other shape throws: read as an empty list, it would fail every pod as lost.
    async listPods(ctx) {
      const reply = await call(ctx, { url: '/jobs' });
      const { data } = z.object({ jobs: z.array(jobSchema) }).safeParse(reply.data);
      if (!data) throw new Error('the job service gave something other than a list of jobs');
      return data.jobs.map(reportOf);
    },

    logs({ uid }, _container, options, ctx) {
      const read = async (offset: number): Promise<Buffer> =>
        (await find(ctx, { url: `/jobs/${uid}/log`, params: { offset }, responseType: 'arraybuffer' })) as Buffer;
      const isRunning = async (): Promise<boolean> =>
        jobSchema.parse(await find(ctx, { url: `/jobs/${uid}` })).state !== 'ended';
      return servePlainLog({ read, isRunning }, options);
    },
  };
}
