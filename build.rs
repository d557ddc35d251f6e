fn main() {
    // `include_dir!` embeds these folders, and cannot tell cargo about a new file in one.
    println!("cargo:rerun-if-changed=migrations");
    println!("cargo:rerun-if-changed=src/http/ui/assets");
}
