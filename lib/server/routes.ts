import { type Call, sendText } from './call.js';
import type { Right } from './gate.js';
import { HttpError } from './http-error.js';
import { serveLogs } from './logs.js';
import type { NodeMetrics } from './metrics.js';

export interface Route {
  /** The first part of the path, for logs and metrics. */
  name: string;
  right: Right;
  target: Call['target'];
  serve(call: Call): void | Promise<void>;
}

interface Entry {
  path: RegExp;
  subresources: string[];
  /** It reaches into a container, on an upgraded connection. */
  interactive?: boolean;
  serve: Route['serve'];
}

const VERBS: Record<string, string> = { POST: 'create', PUT: 'update', PATCH: 'patch', DELETE: 'delete' };
const PROMETHEUS_TEXT = 'text/plain; version=0.0.4; charset=utf-8';
const POD = '(?<namespace>[\\w-]+)/(?<pod>\\w[\\w.-]*)';
const CONTAINER = '(?<container>[^/]+)';

const at = (pattern: string): RegExp => new RegExp(`^/${pattern}/?$`);
const sendJson = ({ response }: Call, body: object): void => sendText(response, 200, JSON.stringify(body), 'application/json');

const refuse = (error: HttpError) => (): never => {
  throw error;
};

/** The kubelet's routes that a virtual node can answer, and the rights that each needs. */
export function createRouter(metrics: NodeMetrics): (method: string, path: string) => Route {
  const entries: Entry[] = [
    { path: at(`containerLogs/${POD}/${CONTAINER}`), subresources: ['proxy'], serve: serveLogs },
    {
      path: at('pods'),
      subresources: ['pods', 'proxy'],
      serve: (call) => sendJson(call, { kind: 'PodList', apiVersion: 'v1', metadata: {}, items: call.view.pods() }),
    },
    { path: at('healthz'), subresources: ['healthz', 'proxy'], serve: ({ response }) => sendText(response, 200, 'ok') },
    { path: at('metrics'), subresources: ['metrics'], serve: async ({ response }) => sendText(response, 200, await metrics.text(), PROMETHEUS_TEXT) },
  ];
  return (method, path) => {
    const entry = entries.find((candidate) => candidate.path.test(path));
    const { interactive, subresources = ['proxy'] } = entry ?? {};
    const methods = interactive ? ['GET', 'POST'] : ['GET'];
    // A WebSocket arrives as a GET, and the right to read must not be enough to run commands.
    const right = { verb: interactive ? 'create' : VERBS[method] ?? 'get', subresources };
    if (entry && methods.includes(method)) {
      return { name: path.split('/')[1] ?? '', right, target: entry.path.exec(path)?.groups ?? {}, serve: entry.serve };
    }
    const error = entry ? new HttpError(405, 'Method Not Allowed', { Allow: methods.join(', ') }) : new HttpError(404, '404 page not found');
    return { name: 'unknown', right, target: {}, serve: refuse(error) };
  };
}
