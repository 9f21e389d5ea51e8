import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { addAbortSignal, type Readable } from 'node:stream';
import { messageOf } from '../../common/logger.js';
import { allContainers, refOf } from '../../pod-spec/pods.js';
import type { LogOptions, Pod } from '../../provider/index.js';
import { type NodeRequest, containerStatus, targetPod } from './call.js';
import { HttpError } from '../../common/http-error.js';
import { missingHook } from './hook-errors.js';

type LogQuery = Omit<LogOptions, 'attempt'> & { limitBytes: number };

const RFC_3339 = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/;
const WAITING_TEXTS = new Map([
  ['ErrImagePull', "image can't be pulled"],
  ['ImagePullBackOff', 'trying and failing to pull image'],
]);

function integer(query: URLSearchParams, name: string, least: number): number | undefined {
  const text = query.get(name);
  if (!text) return undefined;
  if (!/^[+-]?\d+$/.test(text)) throw new HttpError(400, `Unable to decode query: ${name} must be a whole number`);
  if (Number(text) < least) throw new HttpError(422, `Invalid request: ${name} must be at least ${least}`);
  return Math.min(Number(text), Number.MAX_SAFE_INTEGER);
}

function since(query: URLSearchParams): string | undefined {
  const seconds = integer(query, 'sinceSeconds', 1);
  const time = query.get('sinceTime');
  if (!time)
    return seconds === undefined ? undefined : new Date(Math.max(0, Date.now() - seconds * 1000)).toISOString();
  if (!RFC_3339.test(time) || Number.isNaN(Date.parse(time)))
    throw new HttpError(400, 'Unable to decode query: sinceTime must be an RFC 3339 time');
  if (seconds !== undefined)
    throw new HttpError(422, 'Invalid request: at most one of sinceTime and sinceSeconds may be given');
  return time;
}

function parseQuery(query: URLSearchParams): LogQuery {
  const flag = (name: string): boolean => !/^(0|false)$/i.test(query.get(name) ?? 'false');
  if ((query.get('stream') ?? 'All') !== 'All')
    throw new HttpError(400, 'this node keeps stdout and stderr in one log, so stream must be All');
  return {
    follow: flag('follow'),
    previous: flag('previous'),
    timestamps: flag('timestamps'),
    tailLines: integer(query, 'tailLines', 0),
    sinceTime: since(query),
    limitBytes: integer(query, 'limitBytes', 1) ?? Infinity,
  };
}

/** The run whose log a kubelet would serve. */
function chooseAttempt(pod: Pod, name: string, previous: boolean): number {
  const subject = `container "${name}" in pod "${pod.metadata.name}"`;
  const status = containerStatus(pod, name);
  if (
    status === undefined &&
    ![...allContainers(pod), ...(pod.spec.ephemeralContainers ?? [])].some((container) => container.name === name)
  ) {
    throw new HttpError(404, `container "${name}" not found in pod "${pod.metadata.name}"`);
  }
  const { state, lastState, restartCount = 0 } = status ?? {};
  const hasRun = Boolean(state?.running ?? state?.terminated);
  // In back-off the count has not risen yet, so the latest run is also the previous one.
  if (lastState?.terminated) return previous && hasRun ? Math.max(0, restartCount - 1) : restartCount;
  if (previous) throw new HttpError(400, `previous terminated ${subject} not found`);
  if (hasRun) return restartCount;
  if (pod.status?.phase === 'Failed')
    throw new HttpError(400, `${subject} is ${status ? 'terminated' : 'not available'}`);
  const reason = state?.waiting?.reason ?? 'ContainerCreating';
  throw new HttpError(400, `${subject} is waiting to start: ${WAITING_TEXTS.get(reason) ?? reason}`);
}

async function copy(log: Readable, response: ServerResponse, limitBytes: number, signal: AbortSignal): Promise<void> {
  let left = limitBytes;
  for await (const chunk of addAbortSignal(signal, log) as AsyncIterable<Uint8Array | string>) {
    const bytes = (typeof chunk === 'string' ? Buffer.from(chunk) : chunk).subarray(0, left);
    left -= bytes.length;
    if (!response.write(bytes)) await once(response, 'drain', { signal });
    if (left === 0) return;
  }
}

/** GET /containerLogs. */
export async function serveLogs(call: NodeRequest): Promise<void> {
  const {
    view,
    response,
    signal,
    target: { pod: name = '', container = '' },
  } = call;
  const { limitBytes, ...options } = parseQuery(call.query);
  const pod = await targetPod(call, `pod "${name}" does not exist`);
  const attempt = chooseAttempt(pod, container, options.previous);
  if (!view.provider.logs) throw missingHook('logs');
  try {
    const log = await view.provider.logs(refOf(pod), container, { ...options, attempt }, view.context(signal, pod));
    response.writeHead(200, { 'Content-Type': 'text/plain', 'X-Content-Type-Options': 'nosniff' }).flushHeaders();
    await copy(log, response, limitBytes, signal);
    response.end();
  } catch (error) {
    const failure = call.failed('logs', error);
    if (!response.headersSent) throw failure;
    // The API server turns a broken body into a clean end, so the user has to be told in the text as well.
    response.write(`\npodferry: the log was cut short: ${messageOf(failure)}\n`, () => response.socket?.destroySoon());
  }
}
