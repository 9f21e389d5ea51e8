import { existsSync } from 'node:fs';
import writeFileAtomic from 'write-file-atomic';
import { z } from 'zod';
import { messageOf } from '../../common/logger.js';
import { readSetting } from '../../common/setting-file.js';
import { withDeadline } from '../../common/time.js';
import type { Logger } from '../../provider/index.js';
import { checked, parseJson } from '../input.js';
import { usableToken } from '../secrets.js';
import { agentFor } from './agents.js';
import { readReply, send } from './http.js';
import type { OidcOptions } from './options.js';

const ISSUER = 'the OIDC issuer';
const DEADLINE_MS = 30_000;
const MAX_REPLY_BYTES = 1024 * 1024;
/** The least time between grants that failures and refusals can cause. */
const RETRY_MS = 1000;
const UNSTATED_LIFETIME_SECONDS = 300;
const RENEW_AT = 0.75;
/** Only the standard's words are repeated: an issuer's free text may quote the token. */
const OAUTH_ERROR = /\b(invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type)\b/;

const grantSchema = z.object({
  access_token: z.string(),
  refresh_token: z.string().nullish(),
  expires_in: z.union([z.number(), z.string()]).nullish(),
});
type Grant = z.input<typeof grantSchema>;

class GrantRefused extends Error {}

/**
 * Access tokens from an issuer.
 * One grant runs at a time and is never abandoned, since a refresh token may work only once.
 */
export class OidcTokens {
  readonly #options: OidcOptions;
  readonly #logger: Logger;
  #access: { token: string; renewAt: number; expiresAt: number } | undefined;
  #renewal: Promise<string> | undefined;
  #failure: { error: unknown; until: number } | undefined;
  #refusedAt = 0;
  /** A rotated refresh token that could not be written. */
  #unsaved: string | undefined;

  constructor(options: OidcOptions, logger: Logger) {
    this.#options = options;
    this.#logger = logger;
  }

  async token(): Promise<string> {
    const access = this.#access;
    if (!access || Date.now() >= access.expiresAt) return this.#renew();
    if (Date.now() >= access.renewAt) this.#renew().catch(() => undefined);
    return access.token;
  }

  /** Forgets a token that the peer would not take. */
  refused(token: string): void {
    if (this.#access?.token !== token || Date.now() < this.#refusedAt + RETRY_MS) return;
    this.#refusedAt = Date.now();
    this.#access = undefined;
  }

  async close(): Promise<void> {
    await this.#renewal?.catch(() => undefined);
  }

  async #renew(): Promise<string> {
    if (this.#failure && Date.now() < this.#failure.until) throw this.#failure.error;
    this.#renewal ??= this.#obtain()
      .catch((error: unknown) => {
        this.#failure = { error, until: Date.now() + RETRY_MS };
        this.#logger.warn('cannot get an access token', { error: messageOf(error) });
        throw error;
      })
      .finally(() => {
        this.#renewal = undefined;
      });
    return this.#renewal;
  }

  async #obtain(): Promise<string> {
    const { refreshTokenFile } = this.#options;
    const askedAt = Date.now();
    const grant = await (refreshTokenFile
      ? this.#refresh(refreshTokenFile)
      : this.#ask({ grant_type: 'client_credentials' }));
    const lifetimeMs = (Number(grant.expires_in) || UNSTATED_LIFETIME_SECONDS) * 1000;
    const token = usableToken(grant.access_token, `the reply of ${ISSUER}`);
    this.#access = { token, renewAt: askedAt + lifetimeMs * RENEW_AT, expiresAt: askedAt + lifetimeMs };
    return token;
  }

  async #refresh(file: string): Promise<Grant> {
    const stored = existsSync(file) ? readSetting('refreshTokenFile', file).trim() : undefined;
    let refusal = new Error(`there is no refresh token: put one in ${file}`);
    for (const candidate of new Set([this.#unsaved, stored, this.#options.refreshToken])) {
      if (!candidate) continue;
      try {
        const grant = await this.#ask({ grant_type: 'refresh_token', refresh_token: candidate });
        const next = grant.refresh_token || candidate;
        if (next !== stored) await this.#store(file, next);
        return grant;
      } catch (error) {
        if (!(error instanceof GrantRefused)) throw error;
        refusal = new Error(`${error.message}, and put a new refresh token in ${file}`);
      }
    }
    throw refusal;
  }

  async #store(file: string, token: string): Promise<void> {
    this.#unsaved = token;
    try {
      await writeFileAtomic(file, token, { mode: 0o600 });
      this.#unsaved = undefined;
    } catch (error) {
      this.#logger.error('cannot store the rotated refresh token, so a restart will lose it', {
        error: messageOf(error),
      });
    }
  }

  async #ask(grant: Record<string, string>): Promise<Grant> {
    const { tokenUrl: url, clientId, clientSecret, clientSecretFile, audience, scope, caFile } = this.#options;
    const secret = clientSecretFile ? readSetting('clientSecretFile', clientSecretFile).trim() : clientSecret;
    const form = new URLSearchParams({
      ...grant,
      client_id: clientId,
      ...(audience && { audience }),
      ...(scope && { scope }),
    });
    const login = secret && { Authorization: `Basic ${btoa([clientId, secret].map(encodeURIComponent).join(':'))}` };
    const headers = { 'Content-Type': 'application/x-www-form-urlencoded', Accept: 'application/json', ...login };
    const agent = agentFor(url, { caFile });
    const { status, text } = await withDeadline(DEADLINE_MS, undefined, async (signal) => {
      const reply = await send(agent, `${ISSUER} at ${url}`, {
        method: 'POST',
        url,
        headers,
        body: Buffer.from(form.toString()),
        signal,
      });
      return { status: reply.statusCode, text: await readReply(reply, MAX_REPLY_BYTES, ISSUER) };
    }).finally(() => agent.destroy());
    if (status === 400 || status === 401) {
      throw new GrantRefused(
        `${ISSUER} refused the grant (${OAUTH_ERROR.exec(text)?.[0] ?? status}): check the "oidc" settings`,
      );
    }
    if (status !== 200) throw new Error(`${ISSUER} at ${url} answered ${status}`);
    const what = `the reply of ${ISSUER}`;
    const isJson = /^\s*\{/.test(text);
    const fields = isJson ? parseJson(text, what) : Object.fromEntries(new URLSearchParams(text));
    return checked(grantSchema, fields, what);
  }
}
