import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { connect, isIPv6 } from 'node:net';
import { messageOf } from '../../common/logger.js';
import { pause } from '../../common/time.js';
import type { Container } from '../../provider/index.js';
import type { RunningContainer } from '../process/launcher.js';
import { collect, finishExec } from '../process/output.js';

const MAX_REDIRECTS = 10;

/** A probe or a lifecycle hook. */
export type Action = NonNullable<Container['livenessProbe']> &
  NonNullable<NonNullable<Container['lifecycle']>['preStop']>;
type HttpGet = NonNullable<Action['httpGet']>;

/** The container that an action is aimed at. */
export interface Target {
  running: RunningContainer;
  spec: Container;
  podIP: string;
}

/** Why an action failed, or `undefined` if it passed. */
export type Verdict = string | undefined;

export const authority = (host: string, port: number): string => `${isIPv6(host) ? `[${host}]` : host}:${port}`;

function portOf(port: number | string, { ports = [] }: Container): number {
  const number = ports.find(({ name }) => name === port)?.containerPort ?? Number(port);
  if (!Number.isInteger(number)) throw new Error(`the container has no port named "${port}"`);
  return number;
}

async function exec(command: string[], { running }: Target, signal: AbortSignal): Promise<Verdict> {
  const started = await running.exec(command, { stdin: false, tty: false });
  const kill = (): void => started.kill();
  signal.addEventListener('abort', kill);
  if (signal.aborted) kill();
  const { code, output } = await collect((sink) => finishExec(started, command[0] ?? '', sink)).finally(() =>
    signal.removeEventListener('abort', kill),
  );
  return code === 0 ? undefined : output || `exit code ${code}`;
}

async function get(url: URL, { httpHeaders = [] }: HttpGet, signal: AbortSignal): Promise<IncomingMessage> {
  const { get: request } = await (url.protocol === 'https:' ? import('node:https') : import('node:http'));
  const own: Record<string, string[]> = {};
  for (const { name, value } of httpHeaders) (own[name.toLowerCase()] ??= []).push(value);
  const headers = {
    'user-agent': 'kube-probe/1.34',
    accept: '*/*',
    ...own,
    ...(own.host ? { host: own.host[0] } : {}),
  };
  // As for the kubelet, a probe checks that the server answers and not who it is.
  const sent = request(url, { headers, signal, agent: false, rejectUnauthorized: false }).on('error', () => undefined);
  const [response] = (await once(sent, 'response')) as [IncomingMessage];
  return response.destroy();
}

async function http(url: URL, action: HttpGet, signal: AbortSignal, redirects = 0): Promise<Verdict> {
  const {
    statusCode = 0,
    headers: { location },
  } = await get(url, action, signal);
  const next = location !== undefined && statusCode >= 300 && statusCode < 400 ? new URL(location, url) : undefined;
  if (next?.hostname !== url.hostname)
    return statusCode >= 200 && statusCode < 400 ? undefined : `HTTP probe failed with statuscode: ${statusCode}`;
  return redirects < MAX_REDIRECTS
    ? http(next, action, signal, redirects + 1)
    : `stopped after ${MAX_REDIRECTS} redirects`;
}

async function tcp(host: string, port: number, signal: AbortSignal): Promise<Verdict> {
  const socket = connect({ host, port });
  await once(socket, 'connect', { signal }).finally(() => socket.destroy());
  return undefined;
}

/** Does what a probe or hook says, until `signal` aborts. It throws only if the action could not be tried at all. */
export async function perform(action: Action, target: Target, signal: AbortSignal): Promise<Verdict> {
  const { httpGet, tcpSocket, grpc, sleep } = action;
  const { spec, podIP } = target;
  if (action.exec) return exec(action.exec.command ?? [], target, signal);
  if (tcpSocket) return tcp(tcpSocket.host || podIP, portOf(tcpSocket.port, spec), signal).catch(messageOf);
  if (grpc)
    return (await import('./grpc-health.js'))
      .checkHealth(authority(podIP, grpc.port), grpc.service ?? '', signal)
      .catch(messageOf);
  if (sleep) return pause(sleep.seconds * 1000, signal).then(() => undefined);
  if (!httpGet) throw new Error('it names no action');
  const path = (httpGet.path ?? '').replace(/^\/?/, '/');
  const url = new URL(
    `${httpGet.scheme ?? 'http'}://${authority(httpGet.host || podIP, portOf(httpGet.port, spec))}${path}`,
  );
  return http(url, httpGet, signal).catch((error: unknown) => `Get "${url.href}": ${messageOf(error)}`);
}
