import { once } from 'node:events';
import { type NodeRequest, sendText } from './call.js';
import type { Right } from './authorizer.js';
import { HttpError } from '../../common/http-error.js';
import { METRICS_TYPE } from '../../common/provider-metrics.js';
import { serveLogs } from './logs.js';
import type { NodeMetrics } from './metrics.js';
import { serveAttach, serveExec } from './streams/command.js';
import { servePortForward } from './streams/port-forward.js';
import type { NodeUsage, UsageMeter } from './usage.js';
import { resourceMetrics, summary } from './usage-formats.js';

export interface Route {
  /** The first part of the path, for logs and metrics. */
  name: string;
  right: Right;
  target: NodeRequest['target'];
  serve(call: NodeRequest): void | Promise<void>;
}

interface Entry {
  path: RegExp;
  subresources: string[];
  /** It reaches into a container, on an upgraded connection. */
  interactive?: boolean;
  serve: Route['serve'];
}

const VERBS: Record<string, string> = { POST: 'create', PUT: 'update', PATCH: 'patch', DELETE: 'delete' };
/**
 * A path that is not served here still needs the right that it would on a kubelet, so that scrapers hear 404 and not
 * 403.
 */
const GROUPS = new Map([
  ['metrics', 'metrics'],
  ['stats', 'stats'],
  ['logs', 'log'],
]);
const POD = '(?<namespace>[\\w-]+)/(?<pod>\\w[\\w.-]*)';
const UID = '(/(?<uid>[^/]+))?';
const CONTAINER = '(?<container>[^/]+)';

const at = (pattern: string): RegExp => new RegExp(`^/${pattern}/?$`);
const sendJson = ({ response }: NodeRequest, body: object): void =>
  sendText(response, 200, JSON.stringify(body), 'application/json');
const sendMetrics = ({ response }: NodeRequest, text: string): void => sendText(response, 200, text, METRICS_TYPE);

/** Pod by pod, since thousands as one string would hold up the node. */
async function servePods({ view, response, signal }: NodeRequest): Promise<void> {
  response
    .writeHead(200, { 'Content-Type': 'application/json' })
    .write('{"kind":"PodList","apiVersion":"v1","metadata":{},"items":[');
  for (const [index, pod] of view.pods().entries()) {
    if (!response.write(`${index > 0 ? ',' : ''}${JSON.stringify(pod)}`)) await once(response, 'drain', { signal });
  }
  response.end(']}');
}

/** The kubelet's routes that a virtual node can answer, and the rights that each needs. */
export function createRouter(
  metrics: NodeMetrics,
  meter: UsageMeter,
): (method: string, path: string, upgrading: boolean) => Route {
  const usage = (call: NodeRequest): Promise<NodeUsage> =>
    meter.measure().catch((error: unknown) => Promise.reject(call.failed('stats', error)));
  const entries: Entry[] = [
    { path: at(`containerLogs/${POD}/${CONTAINER}`), subresources: ['proxy'], serve: serveLogs },
    { path: at(`exec/${POD}${UID}/${CONTAINER}`), subresources: ['proxy'], interactive: true, serve: serveExec },
    { path: at(`attach/${POD}${UID}/${CONTAINER}`), subresources: ['proxy'], interactive: true, serve: serveAttach },
    { path: at(`portForward/${POD}${UID}`), subresources: ['proxy'], interactive: true, serve: servePortForward },
    {
      path: at('stats/summary'),
      subresources: ['stats'],
      serve: async (call) => sendJson(call, summary(call.view.name, await usage(call))),
    },
    {
      path: at('metrics/resource'),
      subresources: ['metrics'],
      serve: async (call) => sendMetrics(call, resourceMetrics(await usage(call))),
    },
    { path: at('pods'), subresources: ['pods', 'proxy'], serve: servePods },
    { path: at('healthz'), subresources: ['healthz', 'proxy'], serve: ({ response }) => sendText(response, 200, 'ok') },
    { path: at('metrics'), subresources: ['metrics'], serve: async (call) => sendMetrics(call, await metrics.text()) },
  ];
  return (method, path, upgrading) => {
    const name = path.split('/')[1] ?? '';
    const entry = entries.find((candidate) => candidate.path.test(path));
    const { interactive, subresources = [GROUPS.get(name) ?? 'proxy'] } = entry ?? {};
    const methods = interactive ? ['GET', 'POST'] : ['GET'];
    // A WebSocket arrives as a GET, and the right to read must not be enough to run commands.
    const right = { verb: interactive ? 'create' : (VERBS[method] ?? 'get'), subresources };
    const refusal = (...reply: ConstructorParameters<typeof HttpError>): Route => ({
      name: 'unknown',
      right,
      target: {},
      serve: () => Promise.reject(new HttpError(...reply)),
    });
    if (!entry) return refusal(404, '404 page not found');
    if (!methods.includes(method)) return refusal(405, 'Method Not Allowed', { Allow: methods.join(', ') });
    if (upgrading && !interactive) return refusal(400, 'this route takes no Upgrade header');
    return { name, right, target: entry.path.exec(path)?.groups ?? {}, serve: entry.serve };
  };
}
