//! Compiles a SPIR-V kernel to a Vulkan compute pipeline, and dispatches it.

use std::{ffi::CString, sync::Arc};

use ash::vk;
use halocline_core::{diagnostic::Result, plan::Shader};

use super::{failed, queue::Queue};

pub struct ComputePipeline {
    queue: Arc<Queue>,
    layout: vk::PipelineLayout,
    pipeline: vk::Pipeline,
    pub indirect: bool,
    pub watched: bool,
}

impl ComputePipeline {
    pub fn new(queue: &Arc<Queue>, shader: &Shader) -> Result<Self> {
        let (device, failed) = (&queue.device, failed("compile a kernel"));
        let pushed = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(queue.offer.profile.push_bytes as u32)];
        let layout = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&pushed);
        let mut kernel = Self {
            // SAFETY: the push constant range is within the device's limit.
            layout: unsafe { device.create_pipeline_layout(&layout, None) }.map_err(&failed)?,
            queue: queue.clone(),
            pipeline: vk::Pipeline::null(),
            indirect: shader.indirect,
            watched: shader.watched,
        };
        let code = vk::ShaderModuleCreateInfo::default().code(&shader.words);
        let name = CString::new(Shader::ENTRY).expect("it holds no NUL");
        // SAFETY: the code was made for this device. A pipeline does not need its module.
        let created = unsafe {
            let module = device.create_shader_module(&code, None).map_err(&failed)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(&name);
            let request = [vk::ComputePipelineCreateInfo::default()
                .stage(stage)
                .layout(kernel.layout)];
            let created =
                device.create_compute_pipelines(vk::PipelineCache::null(), &request, None);
            device.destroy_shader_module(module, None);
            created
        };
        kernel.pipeline = created.map_err(|(_, error)| failed(error))?[0];
        Ok(kernel)
    }

    /// Records a dispatch of `[x, y, z]` workgroups, with `words` as the push constants.
    ///
    /// # Safety
    /// The words must match the kernel's parameters, and every buffer that they address must be
    /// alive.
    pub unsafe fn dispatch(&self, [x, y, z]: [u32; 3], words: &[u64]) -> Result<()> {
        let stage = vk::ShaderStageFlags::COMPUTE;
        // SAFETY: the caller guarantees the arguments. Dropping the pipeline or a buffer waits for
        // the queue.
        (self.queue).push(|device, commands| unsafe {
            device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::COMPUTE, self.pipeline);
            if !words.is_empty() {
                device.cmd_push_constants(
                    commands,
                    self.layout,
                    stage,
                    0,
                    bytemuck::cast_slice(words),
                );
            }
            device.cmd_dispatch(commands, x, y, z);
        })
    }
}

impl Drop for ComputePipeline {
    fn drop(&mut self) {
        let _ = self.queue.finish();
        // SAFETY: the queue has finished, so no pending command uses these objects.
        unsafe {
            self.queue.device.destroy_pipeline(self.pipeline, None);
            self.queue.device.destroy_pipeline_layout(self.layout, None);
        }
    }
}
