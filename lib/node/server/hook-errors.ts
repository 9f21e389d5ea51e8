import { HttpError } from '../../common/http-error.js';
import { messageOf } from '../../common/logger.js';
import { hasCode } from '../../provider/index.js';

export type Hook = 'logs' | 'exec' | 'attach' | 'portForward' | 'stats';

export const missingHook = (hook: Hook): HttpError =>
  new HttpError(501, `the provider of this node does not support ${hook}`);

/** What the caller is told when a hook throws. Never a 404, whose text the API server would hide. */
export function hookFailure(hook: Hook, error: unknown): HttpError {
  const text = messageOf(error);
  if (hasCode(error, 'NotSupported')) return new HttpError(501, `${missingHook(hook).message}: ${text}`);
  return new HttpError(
    hasCode(error, 'NotFound') || hasCode(error, 'Waiting') || hasCode(error, 'Rejected') ? 400 : 500,
    text,
  );
}
