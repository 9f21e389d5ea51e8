import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Logger, Pod } from '../../provider/index.js';
import { HttpError } from '../../common/http-error.js';
import { type Hook } from './hook-errors.js';
import type { NodeView } from './node-view.js';

/** One request of a caller who has the right to make it. */
export interface NodeRequest {
  view: NodeView;
  logger: Logger;
  request: IncomingMessage;
  /** The caller wants another protocol, so the socket is the route's to take over. */
  upgrading: boolean;
  idleMs: number;
  response: ServerResponse;
  /** The named parts of the path. */
  target: { namespace?: string; pod?: string; uid?: string; container?: string };
  query: URLSearchParams;
  /** Aborted when the caller goes away or the server stops. */
  signal: AbortSignal;
  /** Aborts `signal`, by default because the caller went away. */
  cancel: (reason?: string) => void;
  /** Counts and logs what a hook threw, and gives what the caller should be told. */
  failed(hook: Hook, error: unknown): HttpError;
}

/** The pod that the path names, or a 404 with the text that a kubelet uses on that route. */
export async function targetPod({ view, target }: NodeRequest, absent: string): Promise<Pod> {
  const pod = await view.findPod(target.namespace ?? '', target.pod ?? '');
  if (pod === undefined || (target.uid !== undefined && target.uid !== pod.metadata.uid))
    throw new HttpError(404, absent);
  return pod;
}

type ContainerStatus = NonNullable<NonNullable<Pod['status']>['containerStatuses']>[number];

export function containerStatus({ status }: Pod, name: string): ContainerStatus | undefined {
  const all = [status?.containerStatuses, status?.initContainerStatuses, status?.ephemeralContainerStatuses];
  return all.flatMap((statuses) => statuses ?? []).find((container) => container.name === name);
}

export function sendText(
  response: ServerResponse,
  status: number,
  text: string,
  contentType = 'text/plain; charset=utf-8',
): void {
  response.writeHead(status, {
    'Content-Type': contentType,
    'Content-Length': Buffer.byteLength(text),
    'X-Content-Type-Options': 'nosniff',
  });
  response.end(text);
}
