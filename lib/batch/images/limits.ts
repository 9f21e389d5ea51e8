export const mebibytes = (bytes: number): string => `${Math.ceil(bytes / 2 ** 20)} MiB`;

/** The image is past a limit, or malformed, so fetching the same digest again would change nothing. */
export class UnusableImageError extends Error {}

export function checkFitsCache(bytes: number, maxBytes: number): void {
  if (bytes <= maxBytes) return;
  throw new UnusableImageError(
    `the image has ${mebibytes(bytes)}, more than the image cache's limit of ${mebibytes(maxBytes)}`,
  );
}
