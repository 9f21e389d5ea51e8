import type { IncomingHttpHeaders } from 'node:http';

const RBAC_DENIAL = /cannot (\w+) resource "([^"]+)" in API group "([^"]*)"(?: in the namespace "([^"]+)")?/;

/** The text of one RBAC rule, ready to paste. */
export function rbacRule(group: string, resource: string, verbs: string[]): string {
  const quoted = verbs.map((verb) => `"${verb}"`).join(', ');
  return `{apiGroups: ["${group}"], resources: ["${resource}"], verbs: [${quoted}]}`;
}

function withRemedy(message: string): string {
  const [, verb, resource = '', group = '', namespace] = RBAC_DENIAL.exec(message) ?? [];
  if (verb === undefined) return message;
  const role = namespace === undefined ? 'ClusterRole' : `ClusterRole, or its Role in ${namespace}`;
  return `${message}; add the rule ${rbacRule(group, resource, [verb])} to the node's ${role}`;
}

/** A refusal by the API server. A denial by RBAC ends with the rule that would allow the call. */
export class ApiError extends Error {
  override readonly name = 'ApiError';
  /** The HTTP status. */
  readonly status: number;
  /** What the server asked for in `Retry-After`. */
  readonly retryAfterMs: number | undefined;

  constructor(status: number, message: string, retryAfterMs?: number) {
    super(withRemedy(message));
    this.status = status;
    this.retryAfterMs = retryAfterMs;
  }
}

export function errorFromReply(status: number, headers: IncomingHttpHeaders, body: string): ApiError {
  let message = `the API server answered ${status}: ${body.trim().slice(0, 200)}`;
  try {
    message = (JSON.parse(body) as { message?: string }).message ?? message;
  } catch {
    // A proxy or an overloaded server answers in plain text.
  }
  const seconds = Number(headers['retry-after']);
  return new ApiError(status, message, seconds >= 0 ? seconds * 1000 : undefined);
}

export const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof ApiError && statuses.includes(error.status);

/** How long the server asked us to stay away, or 0. */
export const retryAfterMs = (error: unknown): number => (error instanceof ApiError ? (error.retryAfterMs ?? 0) : 0);

/** Whether the same call may work later: no answer, throttling, or a fault of the server's. */
export const isPassing = (error: unknown): boolean =>
  !(error instanceof ApiError) || error.status === 429 || error.status >= 500;

/** For `.catch`: a 404 becomes undefined, and every other failure stays one. */
export function undefinedIfAbsent(error: unknown): undefined {
  if (hasStatus(error, 404)) return undefined;
  throw error;
}
