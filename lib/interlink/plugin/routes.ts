import type { ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { DEFAULT_FEATURES, ignoredFields, refusal } from '../../pod-spec/admission.js';
import { messageOf } from '../../common/logger.js';
import { checkNodeStatus } from '../../common/reports.js';
import { retry } from '../../common/retry.js';
import { refOf } from '../../pod-spec/pods.js';
import {
  type Context,
  type Feature,
  findProviderError,
  hasCode,
  type Logger,
  type Pod,
  type PodReport,
  type Provider,
  type ResolvedPod,
} from '../../provider/index.js';
import { HttpError } from '../../common/http-error.js';
import { replyJson, type Routes, type Visit } from '../../link/executor/http.js';
import { parsed } from '../../link/input.js';
import { JOB_ANNOTATION, listOf } from '../wire.js';
import { Holdings } from './holdings.js';
import { pingBodyOf, podStatusOf } from './pod-status.js';
import { type CreateRequest, createSchema, logsSchema, wholePodSchema } from './requests.js';
import { resolveSentPod } from './resolve.js';

/** No Kubernetes node can have this name, so interLink's pods never show under a podferry node. */
const NODE = 'interLink';
/** An interLink node asks only once, so passing faults are retried here: some 4 s for a create, 30 s for a delete. */
const CREATE_RETRIES = 4;
const DELETE_RETRIES = 7;
const WAITS = { firstMs: 350, maxMs: 16_000 };
const STATUSES = { Rejected: 422, Waiting: 503, NotFound: 404, NotSupported: 501 };
const LOST = { reason: 'ContainerStatusUnknown', message: 'the backend no longer has this pod' };

const podsSchema = listOf(wholePodSchema);

function retried(retries: number, signal: AbortSignal, attempt: () => Promise<void>): Promise<void> {
  return retry(attempt, { ...WAITS, retries, signal, shouldRetry: (error) => !hasCode(error, 'Rejected') });
}

/** The answer of an optional method, if the provider has it. */
async function optional<T>(answer: Promise<T> | undefined): Promise<T | undefined> {
  return answer?.catch((error: unknown) =>
    hasCode(error, 'NotSupported') ? undefined : Promise.reject(error as Error),
  );
}

async function sendLog(log: Readable, limitBytes: number, response: ServerResponse): Promise<void> {
  response.writeHead(200, { 'Content-Type': 'text/plain', 'X-Content-Type-Options': 'nosniff' }).flushHeaders();
  response.once('close', () => log.destroy());
  await pipeline(async function* () {
    let left = limitBytes;
    for await (const chunk of log as AsyncIterable<Buffer | string>) {
      const bytes = Buffer.from(chunk).subarray(0, left);
      yield bytes;
      left -= bytes.length;
      if (left === 0) return;
    }
  }, response);
}

/**
 * Answers for one provider as an interLink API server and as an interLink plugin. The two differ too little to be told
 * apart.
 */
class Plugin {
  readonly #provider: Provider;
  readonly #holdings = new Map<string, Holdings>();

  constructor(provider: Provider) {
    this.#provider = provider;
  }

  async create(visit: Visit, ctx: Context): Promise<void> {
    const request = parsed(createSchema, await visit.json(), 'the request');
    const features = (await optional(this.#provider.features?.(ctx))) ?? DEFAULT_FEATURES;
    const pod = await this.#admit(request, features, ctx).catch((error: unknown) => {
      throw new HttpError(422, error instanceof TypeError ? 'the pod is not a valid Pod' : messageOf(error));
    });
    await this.#holdingsOf(ctx).create(pod.uid, ctx.signal, (signal) =>
      retried(CREATE_RETRIES, signal, () => this.#provider.createPod(pod, { ...ctx, signal })),
    );
    replyJson(visit.response, { PodUID: pod.uid, PodJID: pod.uid });
  }

  async delete(visit: Visit, ctx: Context): Promise<void> {
    const pod = refOf(parsed(wholePodSchema, await visit.json(), 'the request'));
    await this.#holdingsOf(ctx).delete(pod.uid, (signal) =>
      retried(DELETE_RETRIES, signal, () => this.#provider.deletePod(pod, { ...ctx, signal })),
    );
    visit.response.end('deleted\n');
  }

  /** An API server pings its plugin by asking about no pod. */
  async status(visit: Visit, ctx: Context): Promise<void> {
    const pods = parsed(podsSchema, await visit.json(), 'the request');
    if (pods.length === 0) return this.ping(visit, ctx);
    const holdings = this.#holdingsOf(ctx);
    const reports = await holdings.reportsOf(pods.map(refOf));
    const isLost = ({ metadata: { uid, annotations } }: Pod): boolean =>
      annotations?.[JOB_ANNOTATION] === uid && !holdings.wasJustTouched(uid);
    const ifLost = (pod: Pod): PodReport | undefined =>
      isLost(pod) ? { ...refOf(pod), containers: [], failure: LOST } : undefined;
    replyJson(
      visit.response,
      pods.map((pod) => podStatusOf(pod, reports.get(pod.metadata.uid) ?? ifLost(pod))),
    );
  }

  async ping({ response }: Visit, ctx: Context): Promise<void> {
    const status = checkNodeStatus(await optional(this.#provider.nodeStatus?.(ctx)));
    if (status.problem) throw new HttpError(503, status.problem);
    replyJson(response, pingBodyOf(status));
  }

  async logs(visit: Visit, ctx: Context): Promise<void> {
    const {
      PodUID: uid,
      Namespace: namespace,
      PodName: name,
      ContainerName,
      Opts,
    } = parsed(logsSchema, await visit.json(), 'the request');
    if (!this.#provider.logs) throw new HttpError(501, 'this provider keeps no logs');
    const pod = { uid, namespace, name };
    const { containers = [] } = (await this.#holdingsOf(ctx).reportsOf([pod])).get(uid) ?? {};
    const container = ContainerName || containers.at(-1)?.name;
    const attempt = (containers.find((report) => report.name === container)?.restartCount ?? 0) - Number(Opts.Previous);
    if (container === undefined || attempt < 0) throw new HttpError(404, 'there is no such run of the container');
    const sinceTime = Opts.SinceSeconds
      ? new Date(Math.max(0, Date.now() - Opts.SinceSeconds * 1000)).toISOString()
      : Opts.SinceTime;
    const options = {
      attempt,
      previous: Opts.Previous,
      follow: Opts.Follow,
      timestamps: Opts.Timestamps,
      tailLines: Opts.Tail,
      sinceTime,
    };
    await sendLog(
      await this.#provider.logs(pod, container, options, ctx),
      Opts.Bytes ?? Opts.LimitBytes ?? Number.MAX_SAFE_INTEGER,
      visit.response,
    );
  }

  async #admit(request: CreateRequest, features: readonly Feature[], { logger }: Context): Promise<ResolvedPod> {
    const { pod } = request;
    if (request.hasJobScript)
      throw new Error('job scripts are not run here: unset JobScriptBuilderURL and JobScriptTemplate');
    const refused = refusal(pod, features);
    if (refused) throw new Error(refused.message);
    const fields = ignoredFields(
      pod,
      features.filter((feature) => feature !== 'restarts'),
    );
    if (fields.length > 0)
      logger.info('a pod from interLink runs without some of its fields', { uid: pod.metadata.uid, fields });
    return resolveSentPod(request, features);
  }

  #holdingsOf(ctx: Context): Holdings {
    const holdings = this.#holdings.get(ctx.owner.cluster) ?? new Holdings(this.#provider, ctx);
    this.#holdings.set(ctx.owner.cluster, holdings);
    return holdings;
  }
}

/** Both hops of interLink's protocol. A confined credential has pods of its own, and all other callers share theirs. */
export function interlinkRoutes(provider: Provider, logger: Logger): Routes {
  const plugin = new Plugin(provider);
  const route =
    (method: keyof Plugin): Routes[string] =>
    async (visit) => {
      const { node = '*', cluster } = visit.caller;
      const owner = { node: NODE, cluster: cluster === undefined ? node : `${node}/${cluster}` };
      try {
        await plugin[method](visit, {
          owner,
          logger,
          signal: visit.signal,
          event: (event) => logger.info('an event that interLink cannot carry', { event }),
        });
      } catch (error) {
        const known = findProviderError(error);
        throw known ? new HttpError(STATUSES[known.code], known.message) : error;
      }
    };
  return {
    'POST /create': route('create'),
    'POST /delete': route('delete'),
    'DELETE /delete': route('delete'),
    'GET /status': route('status'),
    'GET /getLogs': route('logs'),
    'POST /pinglink': route('ping'),
    'POST /updateCache': async ({ response }) => void response.end('Updated cache'),
  };
}
