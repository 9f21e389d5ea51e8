import type { Finding } from '../../provider/index.js';
import { isLoopback } from '../loopback.js';
import type { ConnectionOptions } from './options.js';

/** A failed finding if secrets would cross a network where others can read them. */
export function encryptionFindings({ url, tls }: ConnectionOptions): Finding[] {
  const isPlain = url?.startsWith('http://') && !isLoopback(new URL(url).hostname);
  if (!isPlain && !tls?.insecureSkipVerify) return [];
  const detail = isPlain ? `secrets travel to ${url} unencrypted` : `the certificate of ${url} is not checked`;
  return [
    { check: 'the link is private', ok: false, detail, fix: 'use an https:// url, with tls.caFile for a private CA' },
  ];
}
