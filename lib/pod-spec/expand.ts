/** Expands `$(NAME)` as Kubernetes does: in one pass, with `$$` for `$`, leaving unknown names as they are. */
export function expand(text: string, lookUp: (name: string) => string | undefined): string {
  return text.replace(/\$(?:\$|\(([^)]*)\))/g, (whole, name: string | undefined) =>
    name === undefined ? '$' : (lookUp(name) ?? whole),
  );
}
