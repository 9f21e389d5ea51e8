import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { TLSSocket } from 'node:tls';
import { messageOf } from '../../common/logger.js';
import type { Logger } from '../../provider/index.js';
import { currentToken } from '../secrets.js';
import { HttpError } from '../../common/http-error.js';
import { type Caller } from './http.js';
import type { ExecutorClient, ListenSettings } from './options.js';

/** Says who is calling, or throws 401. */
export type Authenticator = (request: IncomingMessage) => Caller;

const digest = (text: string): Buffer => createHash('sha256').update(text).digest();

/** Throws at once if a token file is unusable. Client certificates have been verified by the TLS handshake. */
export function authenticatorFor({ token, tokenFile, clients }: ListenSettings, logger: Logger): Authenticator {
  const credentials: Partial<ExecutorClient>[] = [...clients, ...((token ?? tokenFile) ? [{ token, tokenFile }] : [])];
  if (credentials.length === 0) return () => ({});
  const tokens = credentials.filter(({ commonName }) => !commonName).map(currentToken);
  if (new Set(tokens).size < tokens.length)
    throw new Error("two of the executor's credentials have the same token: give each its own");

  function fits(credential: Partial<ExecutorClient>, request: IncomingMessage): boolean {
    if (
      credential.commonName &&
      credential.commonName !== (request.socket as TLSSocket).getPeerCertificate().subject?.CN
    )
      return false;
    try {
      const expected = currentToken(credential);
      const shown = /^Bearer +(\S+)$/i.exec(request.headers.authorization ?? '')?.[1] ?? '';
      return expected === undefined || timingSafeEqual(digest(shown), digest(expected));
    } catch (error) {
      logger.error('a credential is unusable, so its node is refused', { error: messageOf(error) });
      return false;
    }
  }

  return (request) => {
    const credential = credentials.find((candidate) => fits(candidate, request));
    if (!credential) throw new HttpError(401, 'a valid credential is required');
    return { node: credential.node, cluster: credential.cluster };
  };
}
