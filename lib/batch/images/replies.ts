import { z } from 'zod';
import { PassingPullError, readDocument, type RegistryReply } from './transport.js';

const PASSING_STATUSES = [408, 429, 500, 502, 503, 504];
const LONGEST_CAUSE = 500;
/** A scheme, or a parameter with its value in quotes or bare. */
const CHALLENGE_PART = /([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g;

const errorsSchema = z.object({
  errors: z.array(z.object({ code: z.string().optional(), message: z.string().optional() })),
});

/** The parameters of each challenge of a `WWW-Authenticate` header, by scheme. All names are in lower case. */
export function parseChallenges(header: string): Map<string, Map<string, string>> {
  const challenges = new Map<string, Map<string, string>>();
  let parameters = new Map<string, string>();
  for (const [, spelt = '', quoted, bare] of header.matchAll(CHALLENGE_PART)) {
    const name = spelt.toLowerCase();
    const value = quoted?.replace(/\\(.)/g, '$1') ?? bare;
    if (value === undefined) {
      parameters = new Map();
      if (!challenges.has(name)) challenges.set(name, parameters);
    } else {
      parameters.set(name, value);
    }
  }
  return challenges;
}

/** Undefined for what is not JSON. The error of `JSON.parse` would quote the text, which may be secret. */
export function jsonOf(bytes: Buffer): unknown {
  try {
    return JSON.parse(bytes.toString());
  } catch {
    return undefined;
  }
}

/** Nothing but a registry's own error messages is shown, since a pod can name any server that this host reaches. */
async function causeIn(reply: RegistryReply): Promise<string> {
  const body = await readDocument(reply).then(jsonOf, () => undefined);
  const errors = errorsSchema.safeParse(body).data?.errors ?? [];
  const messages = errors.flatMap(({ code, message }) => message || code || []);
  const text = messages.join('; ').slice(0, LONGEST_CAUSE);
  return text.replace(/\p{C}+/gu, ' ');
}

function retryAfterMs(header = ''): number {
  const ms = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return ms > 0 ? ms : 0;
}

/** The error for a reply that is not a success. */
export async function refusalOf(reply: RegistryReply, what: string): Promise<Error> {
  const { status, headers } = reply;
  const cause = await causeIn(reply);
  const said = cause && `: ${cause}`;
  if (status === 401 || status === 403) {
    const hint = 'the image may not exist, or may need other imagePullSecrets';
    return new Error(`access to ${what} was denied (${status})${said}; ${hint}`);
  }
  if (status === 404) return new Error(`${what} was not found (404)${said}`);
  const message = `the registry answered ${status} for ${what}${said}`;
  if (!PASSING_STATUSES.includes(status)) return new Error(message);
  return new PassingPullError(message, retryAfterMs(headers['retry-after']));
}
