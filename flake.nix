{
  description = "Build and verify the datasets used to audit backdoored language models";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";

  outputs = { self, nixpkgs }:
    let
      systems = [ "x86_64-linux" "aarch64-linux" "aarch64-darwin" ];
      forSystems = pick: builtins.listToAttrs (map (system: {
        name = system;
        value = pick (import ./nix/outputs.nix { inherit self; pkgs = nixpkgs.legacyPackages.${system}; });
      }) systems);
    in
    {
      apps = forSystems (outputs: outputs.apps);
      packages = forSystems (outputs: outputs.packages);
      devShells = forSystems (outputs: outputs.devShells);
      checks = forSystems (outputs: outputs.checks);
    };
}
